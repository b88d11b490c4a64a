"use strict";

const config = JSON.parse(document.getElementById("vega:config").textContent);
const options = {
  config: { ...config, background: null },
  renderer: "svg",
  actions: false,
  ast: true, // interprets expressions, since the page's policy forbids eval
};
const NARROW = 400; // a chart with fewer pixels takes the layout in its `usermeta.narrow`
const drawn = new Map(); // each plot's view, and the width that it was drawn for

const figureOf = (plot) => JSON.parse(plot.nextElementSibling.textContent);

async function draw(plot) {
  const width = plot.clientWidth;
  const before = drawn.get(plot);
  if (!width || before?.width === width) return;
  const figure = figureOf(plot);
  const narrow = width < NARROW ? figure.usermeta?.narrow : {};
  const autosize = { type: "fit-x", contains: "padding" };
  const padding = { left: 5, top: 5, bottom: 5, right: 12 }; // fitting can move the last label past the edge
  drawn.set(plot, { width, result: vegaEmbed(plot, { ...figure, ...narrow, width, autosize, padding }, options) });
  (await before?.result)?.finalize();
}

// A sweep of many tasks has hundreds of charts, so each is drawn only while it is near the screen.
const plots = document.querySelectorAll(".plot");
const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => requestAnimationFrame(() => draw(target))));
const neared = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => resized[isIntersecting ? "observe" : "unobserve"](target)),
  { rootMargin: "400px" },
);
plots.forEach((plot) => neared.observe(plot));
addEventListener("beforeprint", () => plots.forEach((plot) => drawn.has(plot) || draw(plot)));

const element = (tag, ...children) => {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
};

// On a phone, the columns that do not fit move into a labelled line under each row.
function fit(box) {
  box.querySelectorAll(".more").forEach((row) => row.remove());
  box.querySelectorAll(".moved").forEach((cell) => cell.classList.remove("moved"));
  if (!matchMedia("screen and (max-width: 600px)").matches) return;
  const header = box.querySelector("thead tr:last-child");
  const rows = [...box.querySelectorAll("tbody tr:not(.heading)")];
  const axis = box.querySelector(".across");
  let kept = header.cells.length;
  while (box.scrollWidth > box.clientWidth && kept > 1 && !header.cells[kept - 1].matches(".key")) {
    kept -= 1;
    [header, ...rows].forEach((row) => row.cells[kept].classList.add("moved"));
  }
  for (const row of rows) {
    const moved = [...row.cells].slice(kept).filter((cell) => cell.textContent);
    if (!moved.length) continue;
    const items = moved.map((cell) => {
      const name = header.cells[cell.cellIndex].textContent;
      const value = element("dd", ...cell.cloneNode(true).childNodes);
      value.classList.toggle("best", cell.matches(".best"));
      return element("div", element("dt", axis ? `${axis.textContent}=${name}` : name), " ", value);
    });
    const cell = Object.assign(element("td", element("dl", ...items)), { colSpan: kept });
    row.after(Object.assign(element("tr", cell), { className: "more" }));
  }
}

const fitted = new Map(); // the width that each table was fitted to
const refitted = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.clientWidth || fitted.get(target) === target.clientWidth) continue;
    fitted.set(target, target.clientWidth);
    requestAnimationFrame(() => fit(target));
  }
});
document.querySelectorAll(".table .scroll").forEach((box) => refitted.observe(box));
for (const unfold of document.querySelectorAll(".unfold")) {
  unfold.addEventListener("change", () => fit(unfold.parentElement.querySelector(".scroll")));
}

// A saved chart has the size and the colours of the file that --figures writes, whatever the screen shows.
async function svgOf(figure) {
  const { view, finalize } = await vegaEmbed(element("div"), figure, { ...options, config, renderer: "none" });
  return view.toSVG().finally(finalize);
}

function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function save(block, ending) {
  const plot = block.querySelector(".plot");
  const files = plot ? { figure: figureOf(plot) } : await unpacked(block.dataset.files);
  const text = ending === "svg" ? await svgOf(files.figure) : files[ending];
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(element("a"), { href, download: `${block.id}.${ending}` }).click();
}

for (const button of document.querySelectorAll(".save button")) {
  button.addEventListener("click", () => save(button.closest("figure"), button.value));
}

function show(view) {
  const section = view.closest("section");
  section.querySelectorAll(".view").forEach((each) => (each.hidden = each !== view));
  section.querySelectorAll("select").forEach((select) => (select.value = view.id));
}

// The address names the chosen view, or any table or chart in it, so that it can be sent to someone.
function follow() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  const view = target?.closest(".view");
  if (!view) return;
  show(view);
  (target === view ? view.closest("section") : target).scrollIntoView();
}

for (const select of document.querySelectorAll("select")) {
  select.addEventListener("change", () => {
    show(document.getElementById(select.value));
    history.replaceState(null, "", `#${select.value}`);
  });
}
addEventListener("hashchange", follow);
addEventListener("load", follow);
