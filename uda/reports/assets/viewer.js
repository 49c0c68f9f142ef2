// An image enlarged, or several that are selected, with the classes to correct them to.

function showDialog(title, ...content) {
  fill(dialog, row(el("h2", {}, title), button("Close", () => dialog.close())), content);
  if (!dialog.open) history.pushState({ ...history.state, isDialog: true }, "");
  if (!dialog.open) dialog.showModal();
  focusPicker(dialog);
}

function corrector(ids, first, remark) {
  const change = async (action, changes) => {
    if (!(await give(action, Object.fromEntries(changes)))) return;
    ids.forEach((id) => selected.delete(id));
    dialog.close();
    render();
    main.querySelector(`[data-id="${ids[0]}"] button`)?.focus();
  };
  const onPick = (name) => change("teach", ids.map((id) => [id, name]));
  const answered = ids.filter(answerOf).map((id) => [id, answerOf(id)]);
  const removal = answered.length > 0 && row(button("Remove the answer", () => change("remove", answered)));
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
  if (history.state?.isDialog) history.back();
  document.body.append(notice);
  fill(dialog);
  focusPicker(main);
};
