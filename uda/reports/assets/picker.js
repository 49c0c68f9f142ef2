// Choosing a class, by a click or by typing. No key but Enter ever gives an answer.

let listScroll = 0;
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

function sharedLetters(one, other) {
  let above = Array(other.length + 1).fill(0);
  for (const letter of one) {
    const line = [0];
    other.forEach((own, at) => line.push(own === letter ? above[at] + 1 : Math.max(line[at], above[at + 1])));
    above = line;
  }
  return above.at(-1);
}

// report.html has no server to ask, so this refuses all that its command would, and a little more.
function whyNoClass(name, names) {
  const isOdd = /^[-+]?[\d.,]+$|^[[{']|\p{C}|[|;]/u.test(name) && !(/^\d+$/.test(name) && names.some((own) => /^\d+$/.test(own)));
  const parts = name.split(/[,+&/]/).map(fold).filter(Boolean);
  const isList = new Set(parts).size > 1 && parts.every((part) => names.map(fold).includes(part));
  if (isOdd || isList || data.marks.includes(name) || /^(unlabell?ed|nolabel)$/.test(fold(name))) return `“${name}” cannot be a class. Choose another name.`;
  const digits = (text) => String(text.match(/\d+/g));
  const near = names.find((other) => {
    const [one, two] = [name, other].map((text) => [...fold(text)]);
    const isAlike = String([...one].sort()) === String([...two].sort()) || 5 * sharedLetters(one, two) >= 2 * (one.length + two.length);
    return isAlike && digits(name) === digits(other);
  });
  return near && `“${name}” is too like “${near}” to be another class. If it is one, give it a longer name.`;
}

// Enter alone takes `first`, which has a `remark`. The list keeps its order, for the mouse.
function picker({ first, remark, isTeaching, onPick }) {
  const taught = allAnswers().map(([, name]) => name);
  const mayAdd = isTeaching && data.canGrow;
  const classes = [...new Set([...data.classes, ...(isTeaching ? taught : [])])].filter((name) => !isNone(name));
  const none = mayAdd || (!isTeaching && isNone(NONE)) ? [NONE] : [];
  const names = [...new Set([...classes, ...none, first].filter(Boolean))];
  const list = el("ul", { className: "choices" });
  const hint = el("small", { ariaLive: "polite" });
  const input = el("input", { type: "text", ariaLabel: "Class", autocomplete: "off", maxLength: 100 });
  input.placeholder = mayAdd ? "Type to find a class, or to add one" : "Type to find a class";
  let choices = [];
  let active = -1;
  let refusal = "";

  function choice(name) {
    const text = names.includes(name) ? shown(name) : `Add the class “${name}”`;
    const own = (examples.get(name) ?? []).map((id) => zoomable(id, "small", () => dialog.open || view(id)));
    own.forEach((example) => (example.tabIndex = -1));
    const pick = button([text, name === first && small(remark)], () => onPick(name), { className: "choice" });
    return el("li", {}, pick, el("span", { className: "examples" }, own));
  }

  function highlight(number) {
    active = number;
    list.querySelectorAll(".choice").forEach((own, at) => own.classList.toggle("active", at === active));
    const examplesAre = examples.size ? " The small pictures are labelled examples." : "";
    hint.className = refusal ? "refusal" : "";
    hint.textContent = refusal || (active < 0 ? "Use ↓ and Enter, or click." : `Press Enter to answer “${shown(choices[active])}”.`) + examplesAre;
  }

  function search() {
    const typed = input.value.trim();
    const found = typed ? matching(names, typed) : names;
    const isNew = mayAdd && typed && !names.some((name) => fold(shown(name)) === fold(typed));
    const whyNot = isNew && whyNoClass(typed, [...names, NONE]);
    refusal = found.length ? "" : whyNot;
    choices = isNew && !whyNot ? [...found, typed] : found;
    fill(list, choices.map(choice));
    const best = found.length ? 0 : -1; // A slip of the finger adds no class.
    highlight(typed ? best : choices.indexOf(first));
  }

  input.oninput = search;
  list.onscroll = () => list.closest("main") && !input.value && (listScroll = list.scrollTop);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) {
      const next = Math.min(Math.max(active + step, 0), choices.length - 1);
      list.children[next]?.scrollIntoView({ block: "nearest" });
      highlight(next);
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

// The question takes what the screen has left above the next step.
function fitQuestion() {
  const bar = main.querySelector(".next")?.offsetHeight ?? 0;
  document.body.style.setProperty("--bar", `${bar}px`);
  const asked = main.querySelector(".question");
  if (!asked) return;
  asked.style.height = `${innerHeight - asked.getBoundingClientRect().top - scrollY - bar - 8}px`;
  asked.querySelector(".choices").scrollTop = listScroll;
}

// On a phone this would raise the keyboard over the image.
function focusPicker(within) {
  if (!matchMedia("(pointer: coarse)").matches) within.querySelector(".picker input")?.focus({ preventScroll: true });
}
