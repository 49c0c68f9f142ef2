// Where answers are kept: on disk by `uda review`, or by the browser for report.html.
// `answers` teach and `checks` measure. Each maps an image's number to a class, or to SKIPPED.

const SKIPPED = "";
const NONE = "unknown";
// The header holds the checks so far, since an audit renews only that part of report.html.
JSON.parse(document.getElementById("checks").textContent).forEach((name, place) => {
  if (!data.served && name !== null && place < data.audit.length) data.state.checks[data.audit[place]] = name;
});
let state = data.state;
let requests = 0;

// Both stores return the details with which `undo` takes back just what this request gave.
async function askServer(action, details) {
  const number = (requests += 1);
  const body = JSON.stringify({ action, run: data.run, fits: data.fits, ...details });
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(".", { method: "POST", headers, body }).catch(() => null);
  if (!response || response.status === 403) {
    const lost = action === "look" ? "" : "That was not saved. ";
    const advice = response ? "This tab is from an earlier uda review. Open the address that it printed last." : "The server has stopped, so start uda review again.";
    throw new Error(`${lost}${advice} Your earlier answers are kept.`);
  }
  const reply = await response.json().catch(() => ({ error: `That failed: ${response.statusText}.` }));
  if (response.status === 409 && action === "look" && !pending) location.reload();
  if (!response.ok) throw new Error(reply.error);
  if (number === requests) { // Or else a later reply knows more.
    state = reply.state;
    Object.assign(data, reply.model);
  }
  return { ids: reply.ids };
}

// What the browser will not store is held for as long as the page is open.
const held = new Map();
const storage = {
  key: (parts) => ["uda", data.store, ...parts].join(":"),
  get(...parts) {
    try {
      return held.has(this.key(parts)) ? held.get(this.key(parts)) : localStorage.getItem(this.key(parts));
    } catch {
      return null;
    }
  },
  set(value, ...parts) {
    try {
      if (value === null) localStorage.removeItem(this.key(parts));
      else localStorage.setItem(this.key(parts), value);
      held.delete(this.key(parts));
    } catch {
      held.set(this.key(parts), value);
      if (!data.served) say("This browser cannot keep your answers, so download them before you close the page.", true);
    }
  },
};

// An answer has a key of its own, so that no tab writes over another's. Identical files share it.
function askBrowser(action, { changes = {}, size, given = {}, kind = action === "check" ? "checks" : "answers" } = {}) {
  const stored = (own) => Object.fromEntries(
    data.contents
      .map((content, id) => [id, (own === "checks" && data.state.checks[id]) || (storage.get(own, content) ?? data.state[own][id] ?? null)])
      .filter(([id, name]) => name !== null && isAnswerable(id)),
  );
  const read = () => (state = { answers: stored("answers"), checks: stored("checks"), size: Number(storage.get("size")) });
  const now = (id) => state[kind][id] ?? (kind === "answers" ? data.taught[id] : null) ?? null;
  const holds = ([id, name]) => {
    if (action === "undo") return now(id) === given[id];
    return action === "remove" ? now(id) === name : name !== SKIPPED || !now(id);
  };
  read();
  const made = Object.entries(changes).filter(holds).map(([id, name]) => [id, action === "remove" ? SKIPPED : name]);
  const before = Object.fromEntries(made.map(([id]) => [id, state[kind][id] ?? null]));
  if (size) storage.set(size, "size");
  for (const [id, name] of made) storage.set(name, kind, data.contents[id]);
  read();
  return { kind, changes: before, given: Object.fromEntries(made) };
}

const ask = data.served ? askServer : askBrowser;
const isAnswerable = (id) => id < data.predicted.length || id in data.taught;
const predictionOf = (id) => data.classes[data.predicted[id]];
const answerOf = (id) => state.answers[id] ?? data.taught[id];
const allAnswers = () => Object.entries({ ...data.taught, ...state.answers }).filter(([, name]) => name);
const newAnswers = () => Object.keys(state.answers).filter((id) => answerOf(id) !== (data.taught[id] ?? SKIPPED));
const isNone = (name) => name === NONE && (data.hasUnknown || data.canGrow || !data.classes.includes(NONE));
const shown = (name) => (isNone(name) ? "None of these" : name);

// As in every CSV file of a run, text that a spreadsheet would run gets an apostrophe.
function cell(text) {
  const isFormula = /^'*(\s*[=+@-]|[\t\r])/.test(text) && !/^-\d+$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// The name follows the content, so that a command never picks up an earlier download.
function downloadable(kind, answers) {
  const rows = answers.map(([id, name]) => `${cell(data.paths[id])},${cell(name)}`);
  const text = `\ufeff${["path,label", ...rows].join("\r\n")}\r\n`;
  const hash = [...(data.run + text)].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 60466169, 0);
  const name = `${kind}-${hash.toString(36)}.csv`;
  const save = () => {
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    el("a", { href, download: name }).click();
  };
  return { name, save };
}

function handOver(file, text, command) {
  const steps = `Put ${file.name} in ${data.where}, or send it to whoever made the run. There, run:`;
  const inPython = `This run was made in Python. Give ${file.name} to uda.adapt as the setting dataset.target_labelled.`;
  const whole = command?.replace(/=FILE(?!.*=FILE)/, `=${file.name}`);
  const download = () => {
    file.save();
    showDialog("Your answers are downloaded", whole ? [p(steps), el("pre", {}, whole), p("Then open the report.html of the run that it names, and go to Check.")] : p(inPython));
  };
  return primary(text, download);
}
