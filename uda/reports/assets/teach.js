// Teaching: the images most worth an answer, one at a time.

const BATCH = 10;
let isSaving = false;

function teachView() {
  if (!data.canTeach) return p("This run's images are not files, so answers cannot be handed back to teach it.");
  const id = data.questions.find((own) => answerOf(own) === undefined);
  const answer = (name) => give("teach", { [id]: name });
  const heading = row(
    el("h2", {}, id === undefined ? "There are no more questions" : "What does this image show?"),
    el("span", { role: "status" }, progress()),
  );
  const asked = id === undefined
    ? [p("You can still correct any image under ", el("a", { href: "#browse" }, "All images"), "."), row(undoButton("teach"))]
    : question(
      id,
      picker({ first: predictionOf(id), remark: "The model's guess", isTeaching: true, onPick: answer }),
      row(button("Skip", () => answer(SKIPPED)), undoButton("teach")),
    );
  return [heading, effect(), asked, data.served ? saving() : downloading()];
}

function progress() {
  const given = counted(allAnswers().length, "answer");
  const left = BATCH - state.unfitted;
  return state.isLive ? `${given} · ${left > 0 ? `it learns after ${left} more` : "it is learning"}` : given;
}

function effect() {
  const { used, changed, batch, right } = state.effect ?? {};
  if (used === undefined) return p(small("These are the images that teach the model most. Ten to thirty answers usually help."));
  return note(
    `The model has learnt from ${counted(used, "answer")}, and changed its mind on ${counted(changed, "other image")}. `,
    batch > 0 && `It had guessed ${right} of your last ${batch} right. `,
    batch > 0 && small("These are the hard ones, so that is not its accuracy."),
  );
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
  if (state.problem) {
    const again = state.canSave && newAnswers().length > 0 && row(button("Try to save the model", saveModel));
    return note("Your answers are kept, but this page cannot learn from them. ", state.problem, again);
  }
  if (!newAnswers().length) return note("Done teaching? ", el("a", { href: "#check" }, "Check how often the model is right"), ".");
  return note(
    row(primary("Save the model and check it", saveModel), state.unfitted > 0 && button("Learn from my answers now", refit)),
    small("Your answers are kept already. Saving makes a new model from them, and leaves this one as it is. "),
    !state.isLive && small("This kind of model learns only then, and takes as long as it first did."),
  );
}

function downloading() {
  if (!newAnswers().length || !allAnswers().length) return note("Your answers stay in this browser. Once you have given some, download them here.");
  const answers = allAnswers();
  const command = data.teach;
  return note(handOver(downloadable("answers", answers), `Download ${counted(answers.length, "answer")}`, command));
}

const refit = () => act("refit", {}, "Learning from your answers…");
