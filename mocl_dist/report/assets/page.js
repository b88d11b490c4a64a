"use strict";

const axis = {
  automargin: true,
  gridcolor: "#eceff2",
  zeroline: false,
  minorloglabels: "complete",
  title: { standoff: 8, font: { size: 12 } },
};
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#39424e" },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...axis, showline: true, linecolor: "#b4bac2" },
    yaxis: axis,
  },
};
const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
  toImageButtonOptions: { format: "svg" },
};

// A sweep of many tasks has hundreds of charts, so each is drawn when it first comes near the screen.
const waiting = new Set(document.querySelectorAll(".plot"));

function draw(plot) {
  if (!waiting.delete(plot)) return;
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  // Dragging would otherwise zoom, and trap a finger that means to scroll.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  Plotly.newPlot(plot, data, { ...layout, template, dragmode }, config);
}

const observer = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => draw(entry.target)),
  { rootMargin: "400px" },
);
waiting.forEach((plot) => observer.observe(plot));
addEventListener("beforeprint", () => [...waiting].filter((plot) => plot.offsetParent).forEach(draw));

for (const select of document.querySelectorAll("select")) {
  const views = select.closest("section").querySelectorAll(".view");
  select.addEventListener("change", () => {
    views.forEach((view, place) => (view.hidden = place !== select.selectedIndex));
    // The window may have changed size while these were hidden.
    views[select.selectedIndex].querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.Plots.resize(plot));
  });
}
