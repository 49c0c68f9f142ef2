// Building the page. Names only ever become text nodes, so they stay text.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const notice = document.getElementById("notice");

function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const fill = (element, ...children) => element.replaceChildren(...present(children));
const p = (...children) => el("p", {}, children);
const small = (...children) => el("small", {}, children);
const row = (...children) => el("div", { className: "row" }, children);
const note = (...children) => el("div", { className: "note" }, children);
// The second click of a double click would land on whatever the first has brought up.
const button = (text, act, more) => el("button", { onclick: (event) => event.detail < 2 && act(), ...more }, text);
const nextStep = (...children) => el("div", { className: "next" }, row(children));
const primary = (text, onclick) => button(text, onclick, { className: "primary" });
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fileName = (id) => data.paths[id].split("/").pop();
const address = (id, size) => `image/${data.run}/${id}/${size}`;

function picture(id, size = "small") {
  const missing = () => el("span", { className: "picture" }, "Missing");
  if (!data.served && !data.pictures[id]) return missing();
  const image = el("img", { className: "picture", alt: fileName(id), loading: "lazy" });
  image.onerror = () => image.replaceWith(missing());
  image.src = data.served ? address(id, size) : `data:image/jpeg;base64,${data.pictures[id]}`;
  return image;
}

function zoomable(id, size, onclick) {
  const ariaLabel = `Enlarge ${fileName(id)}`;
  return button(picture(id, size), onclick, { className: "bare", ariaLabel, title: data.paths[id] });
}

// An open dialog covers the rest of the page, so the notice goes where it can be seen.
function say(text, isError = false) {
  (dialog.open ? dialog : document.body).append(notice);
  Object.assign(notice, { textContent: text, className: isError ? "error" : "" });
}
