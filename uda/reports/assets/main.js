// What the views share: doing one thing at a time, undoing it, and drawing the page again.

const VIEWS = { teach: teachView, check: checkView, browse: browseView };
const done = { teach: [], check: [] };
let pending = 0;
let queue = Promise.resolve();
let lastGiven = "";

function currentView() {
  const name = location.hash.slice(1);
  if (Object.hasOwn(VIEWS, name)) return name;
  if (state.size) return "check";
  return data.canTeach && data.questions.length ? "teach" : "browse";
}

function render() {
  const name = currentView();
  const isHeaderOld = data.served && String(state.measured) !== String(data.state.measured);
  if (isHeaderOld && name === "check" && isChecked() && isRevealed() && pending < 2) return showFindings();
  document.querySelector("header").classList.toggle("old", Boolean(isHeaderOld && data.state.measured));
  document.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.hash === `#${name}`));
  fill(main, state.faults && note("These rows of your files are kept, but not used:", el("pre", {}, state.faults)), VIEWS[name]());
  document.body.classList.toggle("asking", Boolean(main.querySelector(".question")));
  fitQuestion();
  if (!dialog.open) focusPicker(main);
}

// Requests wait their turn, so that an answer given while the model learns is kept too.
function act(action, details, meanwhile = "") {
  document.body.ariaBusy = (pending += 1) > 0;
  queue = queue.then(() => carryOut(action, details, meanwhile));
  return queue;
}

// Nothing is shown as given until the store has it. Returns whether it has.
async function carryOut(action, details, meanwhile) {
  say(meanwhile);
  try {
    const undoing = await ask(action, details);
    if (meanwhile) say("");
    if (details?.undoIn) done[details.undoIn].push({ ...undoing, images: Object.keys(details.changes) });
    if (action !== "save") render();
    return true;
  } catch (error) {
    say(error.message, true);
    if (action === "refit" || action === "save") setTimeout(catchUp);
    return false;
  } finally {
    document.body.ariaBusy = (pending -= 1) > 0;
  }
}

function showFindings() {
  history.scrollRestoration = "manual";
  location.reload();
}

async function give(action, changes) {
  const request = JSON.stringify([action, changes]);
  if (pending && request === lastGiven) return false;
  lastGiven = request;
  if (!(await act(action, { changes, undoIn: action === "check" ? "check" : "teach" }))) return false;
  const hasRunOut = data.questions.every((id) => answerOf(id) !== undefined);
  if (action !== "check" && !pending && state.unfitted >= (hasRunOut ? 1 : BATCH)) await refit();
  return true;
}

async function undo(view) {
  await queue;
  const undoing = done[view].pop();
  lastGiven = "";
  if (!undoing) return;
  const { images, ...details } = undoing;
  if (view === "teach" && images.length === 1 && askedHere.has(Number(images[0]))) askedAgain.unshift(Number(images[0]));
  if (!(await act("undo", details))) return done[view].push(undoing);
  say(`Took back your answer for ${images.length > 1 ? counted(images.length, "image") : fileName(images[0])}.`);
  setTimeout(() => notice.textContent.startsWith("Took back") && say(""), 5000);
}

function undoButton(action) {
  return button("Undo", () => undo(action), { disabled: !done[action].length, title: "Ctrl+Z" });
}

// Another tab may have answered meanwhile.
async function catchUp() {
  if (pending) return;
  const before = JSON.stringify(state);
  try {
    await ask("look");
  } catch (error) {
    say(error.message, true);
  }
  if (!pending && JSON.stringify(state) !== before) render();
}

document.onkeydown = (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  const isTyping = event.target.matches("input[type=text], input[type=search]") && event.target.value;
  if (!isUndo || isTyping || dialog.open) return;
  event.preventDefault();
  undo(currentView() === "check" ? "check" : "teach");
};
// Back closes an enlarged image, leaves a class, or returns to another step.
window.onpopstate = () => {
  const only = history.state?.only ?? "";
  if (dialog.open && !history.state?.isDialog) dialog.close();
  if (only === looking.only) return;
  Object.assign(looking, { only, pages: 1 });
  render();
};
window.onhashchange = () => {
  render();
  scrollTo(0, 0);
};
window.onresize = fitQuestion;
window.onfocus = window.onstorage = catchUp;
data.served ? catchUp() : ask("look"); // A model may be being saved.
if (history.state) history.replaceState(null, "");
render();
if (data.startedBehind && state.unfitted && !data.fits) refit();
