"use strict";
// The texts that a student has typed, kept in the browser.
//
// Each text has a key of its own, which only the page that made the key ever writes to. So no example, file or
// other tab can replace one. The browser may refuse storage, as in some private windows: the shelf then lasts
// as long as the page.

const shelf = (() => {
  const PREFIX = "rasp-anchor ", RELOAD = `${PREFIX}reload`;
  const newName = () => `${Date.now().toString(36)}-${Math.random().toString(36).slice(2)}`;
  const ofThisPage = new Map();
  let key = null, previous = "";

  function unlessRefused(useStorage) {
    try {
      return useStorage();
    } catch {
      return null;
    }
  }

  const beforeReload = () => unlessRefused(() => JSON.parse(sessionStorage.getItem(RELOAD)));
  const tab = beforeReload()?.tab ?? newName();

  /** Whether most of the text went at once, as when all of it is selected and typed over. */
  function replaces(text) {
    const lines = previous.split("\n").filter((line) => line.trim());
    const isLong = lines.length > 1 || previous.length > 20;
    return isLong && (text.length < previous.length / 2 || (lines.length > 1 && !lines.some((line) => text.includes(line))));
  }

  return {
    tab,
    beforeReload,

    rememberForReload(shown) {
      unlessRefused(() => sessionStorage.setItem(RELOAD, JSON.stringify({ ...shown, tab })));
    },

    /** Keeps a draft in place of the one that it was edited from. */
    put(draft) {
      if (!key || replaces(draft.text)) key = `${PREFIX}text ${newName()}`;
      previous = draft.text;
      ofThisPage.set(key, { ...draft, tab, time: Date.now() });
      unlessRefused(() => localStorage.setItem(key, JSON.stringify(ofThisPage.get(key))));
    },

    startAnother() {
      key = null;
    },

    /** Each different text, the newest first. */
    texts() {
      const keys = unlessRefused(() => Object.keys(localStorage).filter((name) => name.startsWith(PREFIX))) ?? [];
      const stored = keys.map((name) => [name, unlessRefused(() => JSON.parse(localStorage.getItem(name)))]);
      const drafts = [...new Map([...stored, ...ofThisPage]).values()].filter((draft) => draft?.text?.trim());
      drafts.sort((a, b) => (b.time ?? 0) - (a.time ?? 0));
      return drafts.filter((draft, index) => drafts.findIndex(({ text }) => text === draft.text) === index);
    },
  };
})();
