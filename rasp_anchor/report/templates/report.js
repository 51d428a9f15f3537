"use strict";
// What every page of results does: open the section that a link points to, fit its tables, and print whole.

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("DOMContentLoaded", () => reveal(location.hash));
addEventListener("hashchange", () => reveal(location.hash));
// A second click on a link changes no address, though its section may have been closed since the first.
for (const link of document.querySelectorAll('a[href^="#"]')) link.addEventListener("click", () => reveal(link.hash));

// Whether a table fits depends on its names and on the reader's fonts, so it is measured.
function fitTable(frame) {
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", frame.scrollWidth > frame.clientWidth);
}
const fitTables = () => document.querySelectorAll(".table").forEach(fitTable);
fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", (event) => event.target.querySelectorAll(".table").forEach(fitTable), true);

let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = [...document.querySelectorAll("details:not([open])")];
  for (const section of openedToPrint) {
    section.open = true;
    section.dispatchEvent(new Event("toggle")); // the browser's own event would come after the printing
  }
});
addEventListener("afterprint", () => openedToPrint.forEach((section) => { section.open = false; }));

/** An element. Its children may be text, which is never read as markup. */
function element(name, attributes = {}, ...children) {
  const made = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

const captioned = (drawing, caption) =>
  element("figure", {}, element("div", { class: "scroll" }, drawing), element("figcaption", {}, caption));
