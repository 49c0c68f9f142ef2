// An image enlarged, or several that are selected, with the classes to correct them to.

function showDialog(title, ...content) {
  fill(dialog, row(el("h2", {}, title), button("Close", () => dialog.close())), content);
  if (!dialog.open) dialog.showModal();
  focusPicker(dialog);
}

function corrector(ids, first, remark) {
  const onPick = async (name) => {
    if (!(await give("teach", Object.fromEntries(ids.map((id) => [id, name]))))) return;
    ids.forEach((id) => selected.delete(id));
    dialog.close();
    render();
    main.querySelector(`[data-id="${ids[0]}"] button`)?.focus();
  };
  const removal = ids.some(answerOf) && row(button("Remove the answer", () => onPick(SKIPPED)));
  return el("div", {}, picker({ first, remark, isTeaching: true, onPick }), removal);
}

function view(id, mayCorrect = data.canTeach && isAnswerable(id)) {
  const whole = data.served
    ? el("a", { href: address(id, "full"), target: "_blank" }, "Open at full size")
    : small(`This file holds small copies. For the full size, run: ${data.serve}`);
  const figure = el("figure", {}, picture(id, "large"), el("figcaption", {}, whole));
  const [first, remark] = answerOf(id) ? [answerOf(id), "Your answer"] : [predictionOf(id), "The model's guess"];
  showDialog(data.paths[id], el("div", { className: "question" }, figure, mayCorrect && corrector([id], first, remark)));
}

dialog.onclose = () => {
  if (dialog.open) return;
  document.body.append(notice);
  fill(dialog);
  focusPicker(main);
};
