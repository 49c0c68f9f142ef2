const cards = [...document.querySelectorAll(".card")];
const key = `uda-review-${document.body.dataset.run}`;
const classes = [...cards[0].querySelector("select").options].slice(1).map((option) => option.value);
let answers = {};
try {
  answers = JSON.parse(localStorage.getItem(key)) ?? {};
} catch {
  document.getElementById("unsaved").hidden = false;
}
const labelOf = (card) => answers[card.dataset.path] ?? card.dataset.label;

function show(card) {
  const label = labelOf(card), isClass = classes.includes(label);
  card.querySelector("select").value = isClass ? label : "";
  card.querySelectorAll("input").forEach((input) => (input.value = isClass ? "" : label));
  card.classList.toggle("accepted", label === card.dataset.prediction);
  card.classList.toggle("corrected", label !== "" && label !== card.dataset.prediction);
  const done = cards.filter(labelOf).length;
  document.getElementById("count").textContent = `${done} of ${cards.length} answered`;
}

function answer(card, label, next = card) {
  answers[card.dataset.path] = label;
  show(card);
  next?.focus();
  try {
    localStorage.setItem(key, JSON.stringify(answers));
  } catch {
    document.getElementById("unsaved").hidden = false;
  }
}

cards.forEach((card, number) => {
  const next = cards[number + 1] ?? card, select = card.querySelector("select");
  const accept = () => answer(card, card.dataset.prediction, next);
  show(card);
  card.querySelector("button").addEventListener("click", accept);
  card.addEventListener("change", (event) => answer(card, event.target.value.trim(), null));
  card.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const pick = classes[event.key - 1];
    const keys = event.target === card
      ? {
          Enter: accept,
          ArrowRight: () => next.focus(),
          ArrowLeft: () => cards[number - 1]?.focus(),
          Backspace: () => answer(card, ""),
          c: () => select.focus(),
          ...(pick !== undefined && { [event.key]: () => answer(card, pick, next) }),
        }
      : { Enter: event.target.tagName !== "BUTTON" && (() => next.focus()) };
    if (keys[event.key]) {
      event.preventDefault();
      keys[event.key]();
    }
  });
});

// As in every CSV file of a run, text that a spreadsheet would run gets an apostrophe.
function cell(text) {
  const isFormula = /^'*(\s*[=+@-]|[\t\r])/.test(text) && !/^-\d+$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

document.getElementById("download").addEventListener("click", () => {
  const rows = cards.map((card) => [card.dataset.path, card.dataset.prediction, labelOf(card)]);
  const text = ["path,prediction,label", ...rows.map((row) => row.map(cell).join(","))];
  const file = new Blob(["\ufeff" + text.join("\r\n") + "\r\n"], { type: "text/csv" });
  const link = { href: URL.createObjectURL(file), download: "review.csv" };
  Object.assign(document.createElement("a"), link).click();
});
