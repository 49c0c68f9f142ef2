// Looking at the images: by class, by name, or the answered ones.

const PER_END = 4, PER_PAGE = 60, CLASSES_PER_PAGE = 12;
const selected = new Set();
const looking = { text: "", only: "", pages: 1 };
const tiles = (children) => el("div", { className: "tiles" }, children);
const classOf = (id) => answerOf(id) || predictionOf(id);

function plainTile(id, ...lines) {
  const caption = el("figcaption", {}, lines.map((line) => el("div", {}, line)), small(fileName(id)));
  return el("figure", { className: "tile" }, zoomable(id, "small", () => view(id, false)), caption);
}

function tile(id) {
  const box = el("input", { type: "checkbox", checked: selected.has(id), ariaLabel: `Select ${fileName(id)}` });
  box.onchange = () => {
    if (!selected.delete(id)) selected.add(id);
    showSelection();
  };
  const name = answerOf(id) ? el("b", {}, `✓ ${shown(answerOf(id))}`) : shown(predictionOf(id));
  const caption = el("figcaption", {}, name, small(fileName(id)));
  const figure = el("figure", { className: answerOf(id) ? "tile answered" : "tile" }, zoomable(id, "small", () => view(id)), data.canTeach && box, caption);
  figure.dataset.id = id;
  return figure;
}

const selection = el("div");
const results = el("div");

function showSelection() {
  const ids = [...selected];
  const clear = () => {
    selected.clear();
    showResults();
  };
  const chosen = () => tiles(ids.map((id) => el("figure", { className: "tile" }, picture(id), el("figcaption", {}, `Now ${shown(classOf(id))}`))));
  const correct = () => showDialog(`What do these show? (${counted(ids.length, "image")})`, el("div", { className: "question" }, chosen(), corrector(ids)));
  const forSome = [primary(`Give ${counted(ids.length, "image")} a class`, correct), button("Clear the selection", clear)];
  fill(selection, nextStep(ids.length > 0 ? forSome : data.canTeach && [undoButton("teach"), afterTeaching()]));
  fitQuestion();
}

function look(changes) {
  history.pushState(changes, "");
  Object.assign(looking, { pages: 1 }, changes);
  render();
  main.scrollIntoView({ block: "start" });
}

function moreButton(total, perPage) {
  const more = () => {
    looking.pages += 1;
    showResults();
  };
  return total > looking.pages * perPage && row(button("Show more", more));
}

// The least sure first. Confidence only ranks, so its figure is never shown.
function byDoubt() {
  const ids = data.predicted.map((_, id) => id);
  return ids.sort((a, b) => data.confidence[a] - data.confidence[b]);
}

function overview() {
  const open = new Map([...data.classes, ...allAnswers().map(([, name]) => name)].map((name) => [name, []]));
  const counts = new Map(data.classes.map((name, number) => [name, data.counts[number]]));
  for (const id of byDoubt()) {
    if (!answerOf(id)) open.get(predictionOf(id)).push(id);
    counts.set(predictionOf(id), counts.get(predictionOf(id)) - 1).set(classOf(id), (counts.get(classOf(id)) ?? 0) + 1);
  }
  const end = (title, ids) => el("div", {}, ids.length > 0 && [small(title), tiles(ids.map(tile))]);
  const sections = [...open].slice(0, looking.pages * CLASSES_PER_PAGE).map(([name, ids]) => {
    const top = Math.min(PER_END, Math.ceil(ids.length / 2));
    const all = button("See the whole class", () => look({ only: `class:${name}` }));
    return el(
      "section",
      { ariaLabel: shown(name) },
      row(el("h2", {}, shown(name), " ", small(counted(counts.get(name) ?? 0, "image"))), counts.get(name) > 0 && all),
      el("div", { className: "ends" }, end("Surest", ids.slice(ids.length - top).reverse()), end("Least sure", ids.slice(0, Math.min(PER_END, ids.length - top)))),
    );
  });
  return [
    whatChanged(),
    p(small("If even the surest images of a class are wrong, distrust all of it. Tick images to correct several at once.")),
    sections,
    moreButton(open.size, CLASSES_PER_PAGE),
    data.groups.length > 0 && el(
      "section",
      {},
      el("h2", {}, "Images of no known class, in groups that look alike"),
      p(small("To make a group a class, select its images and give them a new name.")),
      data.groups.map(([size, ids], number) => [el("h3", {}, `Group ${number + 1} `, small(counted(size, "image"))), tiles(ids.map(tile))]),
    ),
    data.suspects.length > 0 && el(
      "section",
      {},
      el("h2", {}, "Labelled examples that may be in the wrong class"),
      p(small("If one is wrong, correct it among your labelled images, and run uda adapt again. suspects.csv lists more.")),
      tiles(data.suspects.map(([id, label, other]) => plainTile(id, `Labelled ${label}`, `Looks like ${other}`))),
    ),
  ];
}

function found() {
  const plain = (text) => text.trim().replace(/^["']|["']$/g, "").replaceAll("\\", "/").normalize().toLowerCase();
  const wanted = plain(looking.text);
  const isFound = (path) => path.includes(wanted) || wanted.endsWith(`/${path}`);
  const among = looking.only === "answered" && !wanted ? allAnswers().map(([id]) => Number(id)) : byDoubt();
  const isOfClass = (id) => wanted || !looking.only.startsWith("class:") || `class:${classOf(id)}` === looking.only;
  const ids = among.filter((id) => isOfClass(id) && isFound(plain(data.paths[id])));
  const visible = ids.slice(0, looking.pages * PER_PAGE);
  const selectAll = () => {
    visible.forEach((id) => selected.add(id));
    showResults();
  };
  const order = looking.only === "answered" ? "" : ", the least sure first";
  return [
    row(el("span", { role: "status" }, counted(ids.length, "image") + order), data.canTeach && ids.length > 0 && button("Select those shown", selectAll)),
    tiles(visible.map(tile)),
    moreButton(ids.length, PER_PAGE),
  ];
}

function showResults() {
  fill(results, looking.text.trim() || looking.only ? found() : overview());
  for (const id of selected) if (!results.querySelector(`[data-id="${id}"]`)) selected.delete(id);
  showSelection();
}

function browseView() {
  const search = el("input", { type: "search", placeholder: "Find a file by name", ariaLabel: "Find a file by name", value: looking.text });
  const classes = [...new Set([...data.classes, ...allAnswers().map(([, name]) => name)])];
  const options = [["", "Every class in brief"], ["all", "Every image"], ["answered", "My answers"], ...classes.map((name) => [`class:${name}`, shown(name)])];
  const only = el("select", { ariaLabel: "Show" }, options.map(([value, text]) => el("option", { value, selected: value === looking.only }, text)));
  search.oninput = only.onchange = () => {
    if (only.value !== looking.only) history.pushState({ only: only.value }, "");
    Object.assign(looking, { text: search.value, only: only.value, pages: 1 });
    showResults();
  };
  showResults();
  const total = data.counts.reduce((sum, count) => sum + count);
  return [
    row(search, only),
    data.predicted.length < total && p(small(`This file holds ${data.predicted.length} of the ${counted(total, "image")}. `, data.canTeach && `To see them all, run: ${data.serve}`)),
    results,
    selection,
  ];
}
