// What the views share: doing one thing at a time, undoing it, and drawing the page again.

const VIEWS = { teach: teachView, check: checkView, browse: browseView };
const done = { teach: [], check: [] };
let isBusy = false;

function currentView() {
  const name = location.hash.slice(1);
  if (Object.hasOwn(VIEWS, name)) return name;
  if (state.size) return "check";
  return data.canTeach && data.questions.length ? "teach" : "browse";
}

function render() {
  const name = currentView();
  document.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.hash === `#${name}`));
  fill(main, VIEWS[name]());
  if (!dialog.open) focusPicker(main);
}

// Nothing is shown as given until the store has it. Returns whether it has.
async function act(action, details, meanwhile = "") {
  if (isBusy) return false;
  isBusy = document.body.ariaBusy = true;
  say(meanwhile);
  try {
    await ask(action, details);
    if (meanwhile) say("");
    if (action === "check" && data.served && isChecked()) showFindings();
    else if (action !== "save") render();
    return true;
  } catch (error) {
    say(error.message, true);
    if (action === "refit" || action === "save") setTimeout(catchUp);
    return false;
  } finally {
    isBusy = document.body.ariaBusy = false;
  }
}

function showFindings() {
  history.scrollRestoration = "manual";
  location.reload();
}

async function give(action, changes) {
  if (isBusy) return false;
  const own = action === "teach" ? state.answers : state.checks;
  done[action].push(Object.fromEntries(Object.keys(changes).map((id) => [id, own[id] ?? null])));
  if (!(await act(action, { changes }))) {
    done[action].pop();
    return false;
  }
  const hasRunOut = data.questions.every((id) => answerOf(id) !== undefined);
  if (action === "teach" && state.unfitted >= (hasRunOut ? 1 : BATCH)) await refit();
  return true;
}

async function undo(action) {
  if (isBusy || !done[action].length) return;
  const changes = done[action].pop();
  if (!(await act(action, { changes }))) done[action].push(changes);
}

function undoButton(action) {
  return button("Undo", () => undo(action), { disabled: !done[action].length, title: "Ctrl+Z" });
}

// Another tab may have answered meanwhile.
async function catchUp() {
  if (isBusy) return;
  const before = JSON.stringify(state);
  try {
    await ask("look");
  } catch (error) {
    say(error.message, true);
  }
  if (!isBusy && JSON.stringify(state) !== before) render();
}

document.onkeydown = (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  const isTyping = event.target.matches("input[type=text], input[type=search]") && event.target.value;
  if (!isUndo || isTyping || dialog.open) return;
  event.preventDefault();
  undo(currentView() === "check" ? "check" : "teach");
};
window.onhashchange = render;
window.onfocus = window.onstorage = catchUp;
if (!data.served) ask("look");
render();
