"use strict";
// Sends the draft to the server as it is typed, and shows the step-through page that comes back.

const find = (selector) => document.querySelector(selector);
const { examples, opening, launch } = JSON.parse(find("#data").textContent);
const form = find("#draft"), fields = form.elements, errorNote = find("#error");
const PAUSE = 80; // milliseconds without a key before compiling
const MARGIN = 12; // pixels at the foot of the window, which the form does not reach
const state = {
  timer: 0, isBusy: false, isNewExample: false, hasWorked: false, output: "", error: null,
  lender: null, // the example whose tick of Causal the text has, until the student sets that box
};

function readDraft() {
  const { text, input, vocab, max_len: length, causal } = fields;
  const maxLen = Math.min(Math.trunc(Number(length.value)) || 0, 1e6);
  return { text: text.value, input: input.value, vocab: vocab.value, max_len: maxLen, causal: causal.checked, output: state.output };
}

function fillFields(draft) {
  for (const name of ["text", "input", "vocab", "max_len"]) fields[name].value = draft[name] ?? "";
  fields.causal.checked = draft.causal;
  state.output = draft.output ?? "";
  state.lender = draft.causal ? examples.find(([, example]) => example.causal && isMostly(draft.text, example))?.[1] : null;
}

/** What was typed before stays on the shelf, and what is typed next becomes a text of its own. */
function openDraft(draft) {
  shelf.startAnother();
  fillFields(draft);
  changed();
}

const linesOf = (text) => text.split("\n").filter((line) => /\w/.test(line));

/** Whether any of an example's lines is still in the text. */
const stemsFrom = (text, example) => linesOf(text).some((line) => linesOf(example.text).includes(line));

const isExample = (text) => examples.some(([, example]) => example.text === text);

/** Whether most lines are the example's, as when a student has only tried a change to it. */
const isMostly = (text, example) => 2 * linesOf(text).filter((line) => example.text.includes(line)).length > linesOf(text).length;

function showShelf() {
  const others = shelf.texts().filter(({ text }) => text !== fields.text.value);
  const menu = find("#texts"), button = find("#restore");
  menu.hidden = button.hidden = !others.length;
  menu.replaceChildren(new Option("My texts…", ""), ...others.map((draft, index) => new Option(titleOf(draft), index)));
  menu.onchange = () => openDraft(others[menu.value]);
  // Back leads to a program of the student's own before a changed example, and to this tab's before another's.
  const own = others.filter(({ text }) => !examples.some(([, example]) => isMostly(text, example)));
  button.onclick = () => openDraft(own.find(({ tab }) => tab === shelf.tab) ?? own[0] ?? others[0]);
}

function titleOf({ text, time }) {
  const when = time ? new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "short" }) : "Earlier";
  return `${when}: ${text.trim().split("\n")[0].slice(0, 40)}`;
}

function drawLines(error) {
  find("#lines").replaceChildren(...fields.text.value.split("\n").map((text, index) => {
    const line = document.createElement("div");
    line.textContent = text;
    if (index + 1 !== error?.line) return line;
    line.className = "faulty";
    if (error.column) {
      const letters = [...text], start = Math.min(error.column, letters.length) - 1, stop = start + Math.max(1, error.width);
      const mark = Object.assign(document.createElement("mark"), { textContent: letters.slice(start, stop).join("") });
      line.replaceChildren(letters.slice(0, Math.max(0, start)).join(""), mark, letters.slice(stop).join(""));
    }
    return line;
  }));
}

function showError(error) {
  state.error = error;
  drawLines(error);
  for (const field of fields) field.removeAttribute("aria-invalid");
  errorNote.hidden = !error;
  if (!error) return;
  errorNote.textContent = (error.line ? `Line ${error.line}: ` : "") + error.message;
  fields[error.field]?.setAttribute("aria-invalid", true);
  placeError();
}

/** An error stands under its line, or else under its field. If that is out of view, it goes into the bar. */
function placeError() {
  if (errorNote.hidden) return;
  const line = find("#lines .faulty"), above = line ?? find(state.error.field === "text" ? "#editor" : "#fields");
  const top = above.getBoundingClientRect().bottom, bottom = top + errorNote.offsetHeight;
  const foot = visualViewport.offsetTop + visualViewport.height - MARGIN;
  const fits = top > find("#bar").getBoundingClientRect().bottom && bottom < foot;
  errorNote.style.top = fits && line ? `${line.offsetTop + line.offsetHeight}px` : "";
  const ownPlace = line ? find("#editor") : find(`#${above.id} + .under`), home = fits ? ownPlace : find("#bar");
  if (errorNote.parentElement !== home) home.append(errorNote);
}

function goToError() {
  (find("#lines .faulty") ?? fields[state.error.field] ?? form).scrollIntoView({ block: "center" });
}

/** A phone's keyboard can push the top of the page out of sight, without scrolling it. */
function followViewport() {
  form.style.setProperty("--hidden-above", `${visualViewport.offsetTop}px`);
  placeError();
}

function showStatus(text, isStale) {
  find("#status").textContent = text;
  for (const part of ["#result", "#answer"]) find(part).classList.toggle("stale", isStale);
}

async function ask(wanted, draft) {
  try {
    const response = await fetch(`/${wanted}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(draft) });
    return await response.json();
  } catch {
    return { error: { message: "The server does not answer. Start it again with: rasp-anchor play" } };
  }
}

/** Loads the new page out of sight and then swaps it in, at the step where the reader was. */
async function showPage(html) {
  const old = find("#frames iframe");
  const frame = Object.assign(document.createElement("iframe"), { title: "The compiled model", className: "loading", srcdoc: html });
  await new Promise((loaded) => { frame.onload = loaded; find("#frames").append(frame); });
  if (old && !state.isNewExample) frame.contentWindow.resume(old.contentWindow.place());
  const page = frame.contentDocument.documentElement, fit = () => { frame.style.height = `${page.offsetHeight + 1}px`; };
  page.style.overflow = "hidden";
  new frame.contentWindow.ResizeObserver(() => requestAnimationFrame(fit)).observe(page);
  fit();
  frame.className = "";
  old?.remove();
  state.isNewExample = false;
  const { text, isRefused } = frame.contentWindow.verdict();
  Object.assign(find("#answer"), { textContent: text, className: isRefused ? "refused" : "" });
}

function showNames(names) {
  fields.output.replaceChildren(new Option(`last: ${names.at(-1) ?? "none"}`, ""), ...names.map((name) => new Option(name)));
  fields.output.value = names.includes(state.output) ? state.output : "";
}

/** One draft is on its way at a time. Whatever was typed meanwhile goes next. */
async function compile() {
  const draft = readDraft(), sent = JSON.stringify(draft);
  if (state.isBusy) return;
  state.isBusy = true;
  const slow = setTimeout(() => showStatus("Compiling…", true), 600);
  const { html, error, names, name, warnings = [], draft: settled } = await ask("view", draft);
  clearTimeout(slow);
  try {
    if (names) showNames(names);
    if (html) await showPage(html);
  } finally {
    state.isBusy = false;
  }
  if (html) state.hasWorked = true;
  if (sent !== JSON.stringify(readDraft())) return compile();
  if (settled) { // a downloaded text was pasted in, with its settings
    fillFields(settled);
    return edited();
  }
  showError(error);
  Object.assign(find("#warnings"), { textContent: warnings.join(" "), hidden: !warnings.length });
  showStatus(html ? `The transformer compiled from ${name}` : state.hasWorked ? "The last program that worked" : "Nothing has compiled yet.", !html);
  for (const button of form.querySelectorAll("#downloads :not([value=text])")) button.disabled = !html;
}

function edited() {
  const draft = readDraft();
  if (draft.text.trim() && !isExample(draft.text)) shelf.put(draft);
  changed();
}

function changed() {
  shelf.rememberForReload({ draft: readDraft(), launch });
  showShelf();
  showError(null);
  clearTimeout(state.timer);
  state.timer = setTimeout(compile, PAUSE);
}

function save(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([content])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** The text, under a comment with the fields, which `run`, `play` and the other commands read. */
function textWithSettings({ text, ...settings }) {
  if (!fields.output.value) settings.output = ""; // it names an s-op that is gone
  const given = Object.entries(settings).filter(([, value]) => value);
  return `# rasp-anchor ${JSON.stringify(Object.fromEntries(given))}\n${text}`;
}

async function download(wanted) {
  if (wanted === "text") return save("program.rasp", textWithSettings(readDraft()));
  const { error, name, html, model } = await ask(wanted, readDraft());
  if (error) showError(error);
  else if (html) save(`${name}.html`, html);
  else if (model) save(`${name}.safetensors`, Uint8Array.from(atob(model), (letter) => letter.charCodeAt(0)));
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => {
  if (target === fields.output) state.output = target.value;
  if (target === fields.causal) state.lender = null;
  // An example's mask would silently change a new program's answers, so it goes with the example's last line.
  if (target === fields.text && state.lender) fields.causal.checked = stemsFrom(target.value, state.lender);
  if (target.name) edited();
};
fields.text.onkeydown = ({ key }) => { if (key === "Escape") errorNote.hidden = true; };
errorNote.onclick = goToError;
addEventListener("scroll", placeError, true);
for (const event of ["resize", "scroll"]) visualViewport.addEventListener(event, followViewport);
for (const button of form.querySelectorAll("#downloads button")) button.onclick = () => download(button.value);
addEventListener("storage", showShelf); // another tab has put a text there
find("#examples").append(...examples.map(([title], index) => new Option(title, index)));
find("#examples").onchange = ({ target }) => {
  state.isNewExample = true;
  openDraft(examples[target.value][1]);
  target.value = "";
};

// A reload brings back what the tab showed. Otherwise a file on the command line comes first.
const before = shelf.beforeReload();
const isReload = before && (!opening || before.launch === launch);
openDraft(isReload ? before.draft : opening ?? shelf.texts()[0] ?? examples[0][1]);
