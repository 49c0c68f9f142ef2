// Teaching: the images most worth an answer, one at a time.

const BATCH = 10;
let isSaving = false;
let isLearning = false;
const askedHere = new Set();
const askedAgain = [];

function teachView() {
  if (!data.canTeach) return p("This run's images are not files, so answers cannot be handed back to teach it.");
  const id = [...askedAgain, ...data.questions].find((own) => answerOf(own) === undefined);
  const answer = (name) => askedHere.add(id) && give("teach", { [id]: name });
  const heading = row(
    el("h2", {}, id === undefined ? "There are no more questions" : "What does this image show?"),
    el("span", { role: "status" }, progress()),
  );
  const asked = id === undefined
    ? p("You can still correct any image under ", el("a", { href: "#browse" }, "All images"), ".")
    : question(id, picker({ first: predictionOf(id), remark: "The model's guess", isTeaching: true, onPick: answer }));
  const skip = id !== undefined && button("Skip", () => answer(SKIPPED));
  return [heading, effect(), asked, whatChanged(), data.served && saving(), nextStep(skip, undoButton("teach"), afterTeaching())];
}

function progress() {
  const given = counted(allAnswers().length, "answer");
  const left = BATCH - state.unfitted;
  if (isLearning) return `${given} · it is learning`;
  return state.isLive && left > 0 ? `${given} · it learns after ${left} more` : given;
}

function afterTeaching() {
  if (!newAnswers().length || !allAnswers().length) return button("Check the model", () => (location.hash = "check"));
  if (data.served) return state.canSave && primary("Save the model and check it", saveModel);
  return handOver(downloadable("answers", allAnswers()), `Download ${counted(allAnswers().length, "answer")}`, data.teach);
}

function whatChanged(open = false) {
  if (!data.changes) return false;
  const { parent, count, added, moves } = data.changes;
  const gained = added.length > 0 ? `, and it has the new ${added.length > 1 ? "classes" : "class"} ${added.map(shown).join(", ")}` : "";
  return el(
    "details",
    { open, className: "note" },
    el("summary", {}, `Since the run “${parent}”, ${counted(count, "prediction")} changed${gained}.`),
    moves.map(([before, now, size, ids]) => [el("h3", {}, `${shown(before)} → ${shown(now)} `, small(counted(size, "image"))), tiles(ids.map((id) => plainTile(id)))]),
  );
}

function effect() {
  const { used, changed, batch, right } = state.effect ?? {};
  const learnt = `The model has learnt from ${counted(used ?? 0, "answer")}, and changed its mind on ${counted(changed ?? 0, "other image")}. `;
  const guessed = batch > 0 && `It had guessed ${right} of your last ${batch} right. Those were the hard ones.`;
  return el("p", { className: "aside" }, small(used === undefined ? "These images teach the model most. Ten to thirty answers usually help." : [learnt, guessed]));
}

async function saveModel({ withChecks = false } = {}) {
  if (isSaving) return;
  isSaving = true;
  const isSaved = await act("save", { with_checks: withChecks }, "Saving the new model…");
  isSaving = false;
  if (!isSaved) return;
  while (pending) await queue; // Answers that were given meanwhile.
  location.hash = "check";
  location.reload();
}

function saving() {
  if (state.problem) return note("Your answers are kept, but this page cannot learn from them. ", state.problem);
  return newAnswers().length > 0 && note(
    state.unfitted > 0 && row(button("Learn from my answers now", refit)),
    small("Your answers are kept already. Saving makes a new model from them, and leaves this one as it is. "),
    !state.isLive && small("This kind of model learns only then, and takes as long as it first did."),
  );
}

async function refit() {
  isLearning = true;
  await act("refit", {}, "Learning from your answers…");
  isLearning = false;
  const status = currentView() === "teach" && main.querySelector("[role=status]");
  if (status) status.textContent = progress();
}
