"use strict";
// Keeps the page current, and withdraws its claims when it cannot.
// The server does all the wording: this fetches the same page again and applies the difference.
(() => {
  // In seconds.
  const pollEvery = 2, answerWithin = 5, silenceLimit = 8;
  const advice = " The cluster may be in any state. Check the watcher and the way to it, or run ";

  // Only differences are used, so the browser's clock need not agree with the server's.
  // The monotonic clock may stand still while a laptop sleeps, and the wall clock may be set back.
  const instant = () => ({ wall: Date.now(), steady: performance.now() });
  const since = (t) => Math.max(Date.now() - t.wall, performance.now() - t.steady) / 1000;

  // An answer is dated by its request, so one that was held up is never taken for fresh.
  function answerOf(doc, asked) {
    const report = doc.getElementById("report"), title = doc.querySelector("title");
    if (!report?.dataset.made) throw new Error("something else answered");
    return { report: report.cloneNode(true), title: title.cloneNode(true), asked };
  }

  const live = document.getElementById("report");
  let last = answerOf(document, { wall: Date.now() - performance.now(), steady: 0 });
  let failure = "";

  const secondsLeft = () => last.report.dataset.limit - last.report.dataset.observed - since(last.asked);

  function span(seconds) {
    const s = Math.floor(seconds);
    if (s < 120) return `${s} s`;
    if (s < 2 * 3600) return `${Math.floor(s / 60)} min`;
    if (s < 2 * 86400) return `${Math.floor(s / 3600)} h`;
    return `${Math.floor(s / 86400)} days`;
  }

  // Why the page cannot vouch for the last answer, or "" if it can or the answer says so itself.
  function doubt() {
    if (failure) return `The watcher is not answering: ${failure}.`;
    if (since(last.asked) > silenceLimit) return "The watcher has not been heard from lately.";
    if (secondsLeft() < 0 && !last.report.classList.contains("stale")) return "The last observation is too old.";
    return "";
  }

  function render() {
    const next = last.report.cloneNode(true), elapsed = since(last.asked), cause = doubt();
    for (const age of next.querySelectorAll("[data-age]")) age.textContent = span(Number(age.dataset.age) + elapsed);
    if (cause) {
      next.className = "stale";
      for (const claim of next.querySelectorAll("[data-fallback]")) {
        claim.className = "unknown";
        claim.textContent = claim.dataset.fallback;
      }
      const notice = next.querySelector("#notice");
      notice.hidden = false;
      const look = document.createElement("code");
      look.textContent = next.dataset.look;
      notice.replaceChildren(cause + advice, look, " for a fresh look.");
    }
    patch(live, next);
    const title = cause ? last.title.dataset.fallback : last.title.textContent;
    if (document.title !== title) document.title = title;
  }

  // Makes node equal to model. What is the same in both is not touched, so a selection in it survives.
  function patch(node, model) {
    if (node.isEqualNode(model)) return;
    if (node.nodeType !== Node.ELEMENT_NODE) {
      node.nodeValue = model.nodeValue;
      return;
    }
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);

    const keyOf = (n) => `${n.nodeName} ${n.id ?? ""} ${n.dataset?.key ?? ""}`;
    const spare = [...node.childNodes];
    const children = [...model.childNodes].map((wanted) => {
      const i = spare.findIndex((n) => keyOf(n) === keyOf(wanted));
      if (i < 0) return wanted;
      const [kept] = spare.splice(i, 1);
      patch(kept, wanted);
      return kept;
    });
    for (const gone of spare) gone.remove();

    // Moving a node drops the selection in it, so the others move around that one.
    const selected = getSelection()?.anchorNode ?? null;
    let cursor = node.firstChild;
    for (const child of children) {
      if (child === cursor || child.contains(selected)) cursor = child.nextSibling;
      else node.insertBefore(child, cursor);
    }
  }

  async function poll() {
    const asked = instant();
    try {
      const response = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(answerWithin * 1000) });
      if (!response.ok) throw new Error(`HTTP ${response.status}`);
      const answer = answerOf(new DOMParser().parseFromString(await response.text(), "text/html"), asked);
      if (answer.report.dataset.made === last.report.dataset.made) throw new Error("a cache repeats an old answer");
      last = answer;
      failure = "";
    } catch (error) {
      if (error instanceof DOMException) failure = `no answer in ${answerWithin} s`;
      else failure = error instanceof TypeError ? "the connection failed" : error.message;
    }
    // A short policy.interval makes answers expire sooner than they would be replaced.
    const left = secondsLeft();
    setTimeout(poll, 1000 * (left > 0 ? Math.min(pollEvery, Math.max(left / 3, 0.25)) : pollEvery));
    render();
  }

  // A hidden tab's timers are slowed, so what it shows is judged again before it is seen.
  document.addEventListener("visibilitychange", render);
  addEventListener("pageshow", render);
  setInterval(render, 500);
  setTimeout(poll, 250);
})();
