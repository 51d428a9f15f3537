"use strict";
// Draws the head whose cell is clicked. The head's downloads, and the command at the foot, follow the choice.

const command = document.querySelector("pre.command");
const { before, after } = JSON.parse(document.getElementById("command-parts").textContent);

for (const section of document.querySelectorAll("section[data-scan]")) {
  const scan = JSON.parse(section.dataset.scan), place = section.querySelector(".chosen");
  const listed = document.querySelector(`.downloads [data-exhibit="${scan.exhibit}"]`), asWritten = [...listed.childNodes];

  const show = (name) => {
    const { caption, pattern } = scan.heads[name], size = scan.labels.length;
    const [values] = unpacked(pattern, size, size);
    const drawing = heatMap({ title: caption, values, rows: scan.labels, columns: scan.labels, markedRows: scan.markedRows });
    place.replaceChildren(captioned(drawing, caption));
    for (const cell of section.querySelectorAll("[data-cell]")) {
      cell.setAttribute("aria-pressed", headName(...cell.dataset.cell.split(".")) === name);
    }
    listed.replaceChildren(...name === scan.first ? asWritten : downloadsOf(drawing, name, scan));
  };
  const choose = (layer, head) => {
    show(headName(layer, head));
    command.textContent = `${before} --head ${headName(layer, head)} ${after}`;
    place.scrollIntoView({ block: "nearest" });
  };
  for (const map of section.querySelectorAll("[data-scores]")) map.replaceChildren(heatMap(JSON.parse(map.dataset.scores), choose));
  show(scan.first);
}

function headName(layer, head) {
  return `L${layer}H${head}`;
}

/** The page holds a PDF of one head only. Of any other it can give its own drawing. */
function downloadsOf(drawing, name, scan) {
  const address = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(drawing))}`;
  const file = `${scan.exhibit.replace(scan.first.toLowerCase(), name.toLowerCase())}.svg`;
  return [`Head ${name} on ${scan.title}: `, element("a", { href: address, download: file }, "SVG"),
    element("span", { class: "muted" }, ` For its PDF, run the command above with --head ${name}.`)];
}
