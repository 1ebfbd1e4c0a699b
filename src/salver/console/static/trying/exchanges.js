// One call at a time, and its reply, which says so once it no longer belongs to the form.

import { explain, infer } from "../server.js";
import { replyCard } from "./cards.js";
import { requestBody } from "./commands.js";

const DOUBLE_CLICK_MS = 500;

export function exchanges() {
  const reply = replyCard();
  let flight = null; // the AbortController of the call that is awaited
  let [now, asked, sentAt] = [{ target: "", edits: 0 }, null, 0];

  function markStale() {
    const change =
      asked && (asked.target !== now.target ? "choice of version" : asked.edits !== now.edits && "request");
    reply.markStale(change && `Out of date: the ${change} has changed since this was sent.`);
  }

  function abandon() {
    flight?.abort();
    flight = asked = null;
  }

  async function send(call, signature, picture) {
    const isRepeat = asked === now && performance.now() - sentAt < DOUBLE_CLICK_MS;
    if (signature.writes_state && (flight || isRepeat)) return;
    abandon();
    const [own, started] = [new AbortController(), performance.now()];
    [flight, asked, sentAt] = [own, now, started];
    reply.wait(() => (abandon(), reply.fail("Cancelled", "You stopped waiting. The model may have run all the same.")));
    markStale();
    try {
      const answer = await infer(call, requestBody(call), own.signal);
      if (flight === own) reply.show(answer, performance.now() - started, signature, picture);
    } catch (error) {
      if (flight === own) reply.fail(error.status ? `HTTP ${error.status}` : "No reply", explain(error));
    }
    if (flight === own) flight = null;
    markStale();
  }

  reply.reset();
  return {
    node: reply.node,
    send,
    refuse: (message) => (abandon(), reply.fail("Not sent", message)),
    reset: () => (abandon(), reply.reset()),
    aimAt: (target) => ((now = { ...now, target }), markStale()),
    edited: () => ((now = { ...now, edits: now.edits + 1 }), markStale()),
  };
}
