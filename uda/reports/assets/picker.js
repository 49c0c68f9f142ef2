// Choosing a class, by a click or by typing. No key but Enter ever gives an answer.

const MAX_CHOICES = 12;
const examples = new Map(data.examples);
const fold = (text) => text.normalize("NFKD").replace(/[\p{M}\s_-]/gu, "").toLowerCase();

function matching(names, typed) {
  const wanted = fold(typed);
  const rank = (name) => {
    const words = name.split(/[\s_-]/).map(fold);
    const isStart = [fold(name), ...words].map((part) => part.startsWith(wanted));
    return [name === typed, fold(name) === wanted, words.includes(wanted), isStart[0], isStart.includes(true), true].indexOf(true);
  };
  return names.filter((name) => fold(shown(name)).includes(wanted)).sort((a, b) => rank(a) - rank(b));
}

// Enter alone takes `first`, which has a `remark`. A short list keeps its order, for the mouse.
function picker({ first, remark, isTeaching, onPick }) {
  const taught = isTeaching ? allAnswers().map(([, name]) => name) : [];
  const mayAdd = isTeaching && data.canGrow;
  const classes = [...new Set([...data.classes, ...taught])].filter((name) => !isNone(name));
  const none = mayAdd || (!isTeaching && isNone(NONE)) ? [NONE] : [];
  const names = [...new Set([classes.length > MAX_CHOICES && first, ...classes, ...none, first].filter(Boolean))];
  const list = el("ul", { className: "choices" });
  const hint = el("small", { ariaLive: "polite" });
  const input = el("input", { type: "text", ariaLabel: "Class", autocomplete: "off", maxLength: 100 });
  input.placeholder = mayAdd ? "Type to find a class, or to add one" : "Type to find a class";
  let choices = [];
  let active = -1;

  function choice(name) {
    const text = names.includes(name) ? shown(name) : `Add the class “${name}”`;
    const own = (examples.get(name) ?? []).map((id) => zoomable(id, "small", () => dialog.open || view(id)));
    own.forEach((example) => (example.tabIndex = -1));
    const pick = button([text, name === first && small(remark)], () => onPick(name), { className: "choice" });
    return el("li", {}, pick, own);
  }

  function highlight(number) {
    active = number;
    list.querySelectorAll(".choice").forEach((own, at) => own.classList.toggle("active", at === active));
    const more = classes.length > MAX_CHOICES ? `Type to search all ${classes.length} classes. ` : "";
    const examplesAre = examples.size ? " The small pictures are labelled examples." : "";
    hint.textContent = more + (active < 0 ? "Use ↓ and Enter, or click." : `Press Enter to answer “${shown(choices[active])}”.`) + examplesAre;
  }

  function search() {
    const typed = input.value.trim();
    const found = typed ? matching(names, typed) : names;
    const isNew = mayAdd && typed && !names.some((name) => fold(shown(name)) === fold(typed));
    choices = [...new Set([...found.slice(0, MAX_CHOICES), ...(typed ? [] : none), ...(isNew ? [typed] : [])])];
    fill(list, choices.map(choice));
    const best = found.length ? 0 : -1; // A slip of the finger adds no class.
    highlight(typed ? best : choices.indexOf(first));
  }

  input.oninput = search;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) {
      highlight(Math.min(Math.max(active + step, 0), choices.length - 1));
      list.children[active]?.scrollIntoView({ block: "nearest" });
    } else if (active >= 0 && !event.repeat) {
      onPick(choices[active]);
    }
  };
  search();
  return el("div", { className: "picker" }, input, list, hint);
}

function question(id, ...beside) {
  const figure = el("figure", {}, zoomable(id, "large", () => view(id, false)), el("figcaption", {}, small(fileName(id))));
  return el("div", { className: "question" }, figure, el("div", {}, beside));
}

// On a phone this would raise the keyboard over the image.
function focusPicker(within) {
  if (!matchMedia("(pointer: coarse)").matches) within.querySelector(".picker input")?.focus({ preventScroll: true });
}
