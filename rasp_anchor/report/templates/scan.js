"use strict";
// Draws the head whose cell is clicked, beside the maps of its set of inputs.

for (const section of document.querySelectorAll("section[data-scan]")) {
  const scan = JSON.parse(section.dataset.scan), place = section.querySelector(".chosen");
  const show = (name) => {
    const { caption, pattern } = scan.heads[name], size = scan.labels.length;
    place.replaceChildren(attentionFigure(caption, unpacked(pattern, size, size)[0], scan.labels, scan.labels));
    section.querySelectorAll("[data-cell]").forEach((cell) => cell.setAttribute("aria-pressed", cell.dataset.cell === name));
  };
  for (const cell of section.querySelectorAll("[data-cell]")) {
    const choose = () => {
      show(cell.dataset.cell);
      place.scrollIntoView({ block: "nearest" });
    };
    cell.addEventListener("click", choose);
    cell.addEventListener("keydown", (event) => event.key === "Enter" && choose());
  }
  show(scan.first);
}
