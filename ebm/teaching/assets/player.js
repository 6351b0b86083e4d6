// Replays frames that the library recorded. Names are only ever set as text.
"use strict";
const { temperatures, shape, machines } = JSON.parse(document.getElementById("replay").textContent);
const byId = (id) => document.getElementById(id);
const HEADINGS = ["unit", "net input", "p(1)", "draw", "value", "ΔE"];
const SCALE = 100;
const LAST = machines[0].runs[0].frames.length - 1;
const slider = byId("temperature");
let position = 0;
let timer = null;

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function build({ name, units, edges, blocks }) {
  const figure = add(byId("graphs"), "figure");
  const caption = add(figure, "figcaption");
  add(caption, "b", {}, name);
  add(caption, "span", {}, `${blocks} steps a sweep`);
  const svg = add(figure, "svg", { viewBox: "-116 -116 232 232", role: "img", "aria-label": name });
  const at = units.map(({ x, y }) => [SCALE * x, -SCALE * y]);
  const radius = units.filter((unit) => !unit.hidden).length > 9 ? 7 : 9.5;
  const lines = edges.map(([first, second, weight]) =>
    add(svg, "line", {
      x1: at[first][0], y1: at[first][1], x2: at[second][0], y2: at[second][1],
      "stroke-width": 0.3 + 2.2 * Math.abs(weight),
      class: weight < 0 ? "negative" : "",
    }),
  );
  const nodes = units.map((unit, index) => {
    const node = add(svg, "g", { transform: `translate(${at[index]})`, class: unit.hidden ? "hidden" : "" });
    add(node, "title", {}, unit.name);
    add(node, "circle", { r: radius + 3, class: "ring" });
    add(node, "circle", { r: radius });
    add(node, "text", {}, [...unit.name].slice(0, radius > 9 ? 3 : 2).join(""));
    return node;
  });
  const notes = add(figure, "figcaption");
  const picture = shape && add(add(notes, "div", { class: "pictures" }), "span", { style: `--width:${shape[1]}` });
  const pixels = shape ? Array.from({ length: shape[0] * shape[1] }, () => add(picture, "i")) : [];
  const [status, share] = [add(notes, "b", { class: "status" }), add(notes, "span", { class: "share" })];
  const table = add(add(byId("tables"), "div"), "table");
  add(table, "caption", {}, `${name}: this sweep`);
  const header = add(table, "tr");
  for (const heading of HEADINGS) add(header, "th", {}, heading);
  const rows = units.map((unit) => {
    const row = add(table, "tr");
    HEADINGS.forEach((_, column) => add(row, "td", {}, column ? "" : unit.name));
    return row;
  });
  return { edges, lines, nodes, rows, pixels, status, share };
}

function show({ edges, lines, nodes, rows, pixels, status, share }, { frames, onData }) {
  const frame = frames[position];
  const thisSweep = frames.slice(0, position + 1).filter(({ sweep }) => sweep === frame.sweep);
  const filled = Object.assign({}, ...thisSweep.map((each) => each.rows));
  nodes.forEach((node, unit) => {
    node.classList.toggle("on", frame.state[unit] === "1");
    for (const element of [node, rows[unit]]) element.classList.toggle("active", unit in frame.rows);
    [...rows[unit].cells].slice(1).forEach((cell, column) => (cell.textContent = filled[unit]?.[column] ?? ""));
  });
  edges.forEach(([first, second], edge) =>
    lines[edge].classList.toggle("active", first in frame.rows || second in frame.rows),
  );
  pixels.forEach((pixel, unit) => (pixel.className = `bit${frame.state[unit]}`));
  status.textContent = `${position ? `Sweep ${frame.sweep}` : "Start"}, E = ${frame.energy}`;
  share.textContent = `In the long run, ${onData} of its samples are patterns of the data.`;
}

function goTo(wanted) {
  position = Math.max(0, Math.min(LAST, wanted));
  if (position === LAST) setPlaying(false);
  views.forEach((view, index) => show(view, machines[index].runs[slider.value]));
  byId("degrees").textContent = `T = ${temperatures[slider.value]}`;
  slider.setAttribute("aria-valuetext", temperatures[slider.value]);
  byId("position").textContent = `step ${position} of ${LAST}`;
  byId("back").disabled = byId("reset").disabled = position === 0;
  byId("step").disabled = position === LAST;
}

function setPlaying(isPlaying) {
  clearInterval(timer);
  timer = isPlaying ? setInterval(() => goTo(position + 1), 350) : null;
  byId("play").textContent = isPlaying ? "Pause" : "Play";
}

const views = machines.map(build);
for (const [id, move] of Object.entries({ step: 1, back: -1, reset: -LAST })) {
  byId(id).onclick = () => {
    setPlaying(false);
    goTo(position + move);
  };
}
byId("play").onclick = () => {
  if (position === LAST) goTo(0);
  setPlaying(timer === null);
};
slider.max = temperatures.length - 1;
slider.value = temperatures.indexOf(1);
slider.oninput = () => goTo(position);
goTo(0);
