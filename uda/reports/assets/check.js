// Checking: random images without their predictions, from the top of one fixed order.

const SIZES = [[30, "a rough idea"], [60, "usually enough"], [120, "a closer range"], [200, "the closest"]];
const sample = () => data.audit.slice(0, state.size);
const isChecked = () => state.size > 0 && sample().every((id) => id in state.checks);
const revealedCount = () => (data.served ? Number(storage.get("revealed")) : 0);
const isRevealed = () => revealedCount() >= state.size;

function checkView() {
  if (!data.audit.length) {
    const advice = "No image is left that could measure this model. Measuring it needs an update on fresh images:";
    return [learntFrom(), p(advice), el("pre", {}, "uda adapt RUN FRESH_IMAGES"), data.served && usingIt()];
  }
  if (!state.size) return startCheck();
  if (isChecked()) return isRevealed() ? findings() : lastLook();
  const id = sample().find((own) => !(own in state.checks));
  const done = sample().filter((own) => own in state.checks).length;
  const answer = (name) => give("check", { [id]: name });
  return [
    row(
      el("h2", {}, "What does this image show?"),
      el("progress", { value: done, max: state.size, ariaLabel: "Progress" }),
      el("span", { role: "status" }, `${done + 1} of ${state.size}`),
    ),
    el("p", { className: "aside" }, small("The model's guess is hidden, so that it cannot sway you. Skip only if you must: each skip widens the range.")),
    question(id, picker({ isTeaching: false, onPick: answer })),
    ownChecks(),
    nextStep(button("Skip", () => answer(SKIPPED)), undoButton("check"), el("span", {}, `Name ${counted(state.size - done, "more image")}`)),
  ];
}

// An answer whose prediction has been seen stays as it is, or the check would flatter the model.
function ownChecks() {
  const isOpen = (id) => id in state.checks && (data.served || !data.state.checks[id]);
  const ids = sample().slice(revealedCount()).filter(isOpen);
  const correct = (id) => {
    const onPick = async (name) => (await give("check", { [id]: name })) && dialog.close();
    showDialog("What does this image show?", question(id, picker({ first: state.checks[id], remark: "Your answer", isTeaching: false, onPick })));
  };
  const own = (id) => el("figure", { className: "tile" }, zoomable(id, "small", () => correct(id)), el("figcaption", {}, shown(state.checks[id]) || "Skipped", small(fileName(id))));
  return ids.length > 0 && [el("h3", {}, "Your answers ", small("Click one to correct it.")), tiles(ids.map(own))];
}

function lastLook() {
  const isMeasured = !data.served && sample().every((id) => id in data.state.checks);
  if (isMeasured) return [el("h2", {}, "The check is done"), p("Its result is at the top of this page."), goingOn(), nextStep("For new images, run:", el("pre", {}, "uda predict checkpoint=RUN images=FOLDER"))];
  const answers = sample().map((id) => [id, state.checks[id] || data.skipMark]);
  const reveal = () => {
    storage.set(state.size, "revealed");
    render();
  };
  const step = data.served ? primary("Show the result", reveal) : handOver(downloadable("audit", answers), `Download ${counted(answers.length, "answer")}`, data.measure);
  return [el("h2", {}, "Look over your answers"), ownChecks(), !data.served && goingOn(), nextStep(undoButton("check"), step)];
}

function goingOn() {
  return sizeButtons().length > 0 && [p("To narrow the range, go on to:"), row(sizeButtons())];
}

function learntFrom() {
  const taught = Object.keys(data.taught).length;
  return taught > 0 && note(`This model has learnt from ${counted(taught, "answer")}.`, data.served && ` It is saved in ${data.folder}.`);
}

function usingIt() {
  return [
    nextStep("For new images, run:", el("pre", {}, data.predict)),
    p("Its class for every image is in ", el("code", {}, `${data.folder}/predictions.csv`), "."),
    p("To the command below, add ", el("code", {}, "sort_into=SORTED"), " to copy the images into a folder for each class. That goes by the model's guess, even where you disagreed here."),
  ];
}

function sizeButtons() {
  const most = data.audit.length;
  const sizes = [...SIZES.filter(([size]) => size < most), SIZES.find(([size]) => size === most) ?? [most, "all there are"]];
  const start = (size) => () => act("check", { size });
  return sizes
    .filter(([size]) => size > state.size)
    .map(([size, why]) => (size === Math.min(60, most) ? primary : button)(`${counted(size, "image")}: ${why}`, start(size)));
}

function startCheck() {
  const heading = el("h2", {}, "How often is the model right?");
  const unsaved = newAnswers().length > 0 && allAnswers().length > 0 && !state.problem;
  if (unsaved && data.served) {
    return [heading, p("First save what you have taught it, so that the check is of the model that you will use."), nextStep(primary("Save the model and check it", saveModel))];
  }
  return [
    heading,
    learntFrom(),
    p("You name some images that are picked at random, and the model's guesses are compared with yours. You may stop, or go on, at any time."),
    data.audit.length < Math.min(60, data.predicted.length) && p(`Only ${counted(data.audit.length, "image")} were kept from it, and no others can measure it.`),
    unsaved && note("This checks the model as it was before your answers under Teach. To check what it learns from them, use the next report."),
    whatChanged(true),
    nextStep(sizeButtons()),
  ];
}

function findings() {
  const answers = sample().map((id) => [id, state.checks[id]]).filter(([, name]) => name);
  const heading = el("h2", {}, "The check is done");
  const more = goingOn();
  if (!answers.length) return [heading, p("Every image was skipped, so nothing was measured."), more];
  const wrong = answers.filter(([id, name]) => name !== data.checked[id]);
  const teach = () => saveModel({ withChecks: true });
  return [
    heading,
    p(`You and the model agreed on ${answers.length - wrong.length} of ${answers.length}. Its accuracy is at the top of this page.`),
    usingIt(),
    more,
    wrong.length > 0 && [
      !state.problem && [p("To make it better, let it learn from these answers too. They can then measure it no more, so the new model needs other images for its check."), row(button("Teach it these answers", teach))],
      el("h3", {}, "Where you disagreed"),
      tiles(wrong.map(([id, name]) => plainTile(id, `You: ${shown(name)}`, `Model: ${shown(data.checked[id])}`))),
    ],
  ];
}
