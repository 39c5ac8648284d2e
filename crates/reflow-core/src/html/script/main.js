// Ties the controls to the state, and the state to the drawing.

import { byId, searchBox } from "./dom.js";
import { drawHeader, drawSearch, switchTheme } from "./header.js";
import { onKey } from "./keys.js";
import { drawPanel } from "./panel.js";
import { begin, foldFrom, reveal, selection, setQuery, state, zoomTo } from "./state.js";
import { cause } from "./steps.js";
import { drawAxis } from "./timeline.js";
import { drawRows, drawTree, tree } from "./tree.js";

// The tree comes last, since the others decide how much room it has.
function draw() {
  drawSearch();
  drawAxis();
  drawPanel();
  drawTree();
}

const CLICKS = {
  collapse: () => foldFrom(1),
  expand: () => foldFrom(Infinity),
  theme: switchTheme,
  cause: () => (reveal(cause), tree.focus()),
  zoom: () => zoomTo(state.zoom === selection() ? undefined : selection()),
  "zoom-out": () => (zoomTo(undefined), tree.focus()),
};
for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);
searchBox.addEventListener("input", () => setQuery(searchBox.value));
document.addEventListener("keydown", onKey);
tree.addEventListener("scroll", drawRows);
window.addEventListener("resize", draw);

drawHeader();
begin(draw);
tree.focus();
