// One answer on the page: its reasoning, its text, and its receipt.
import { complete } from "./api.js";
import { count, element } from "./dom.js";
import { markdown } from "./markdown.js";

const digestShown = 12;

export class AnswerView {
  #summary = element("summary");
  #thoughts = element("div", "markdown");
  #reasoning = element("details", "reasoning", this.#summary, this.#thoughts);
  #text = element("div", "markdown text");
  node = element("article", "answer pending", this.#reasoning, this.#text);

  constructor() {
    this.#reasoning.hidden = true;
  }

  show({ text, reasoning }) {
    this.#reasoning.hidden = !reasoning;
    this.#summary.textContent = text || !this.node.classList.contains("pending") ? "Reasoning" : "Reasoning…";
    this.#thoughts.replaceChildren(markdown(reasoning));
    this.#text.replaceChildren(markdown(text));
  }

  // end shows what there is of an answer that did not finish, and why.
  end(answer, remark, kind) {
    this.node.classList.remove("pending");
    this.show(answer);
    if (remark) this.node.append(element("p", `remark ${kind}`, remark));
  }

  finish(request, answer) {
    this.end(answer, answer.finish === "length" && "The answer reached its limit of tokens.", "cut");
    const { cache_n: cached, prompt_n: computed, predicted_n: generated, predicted_ms: took } = answer.timings;
    const verdict = element("p", "verdict");
    verdict.role = "status";
    const button = element("button", "recompute", "Recompute cold");
    button.addEventListener("click", async () => {
      button.disabled = true;
      await recompute(request, answer, verdict);
      button.disabled = false;
    });
    // The first token's time is part of the prompt's.
    const speed = generated > 1 && took > 0 ? (1000 * (generated - 1) / took).toFixed(1) : "–";
    const facts = element("dl", "",
      fact("cached", count(cached), "Prompt tokens found in the cache"),
      fact("computed", count(computed), "Prompt tokens computed"),
      fact("generated", count(generated), "Tokens in the answer"),
      fact("tokens/s", speed, "Speed after the first token"),
      fact("seed", String(answer.seed), "Gives this answer again"),
      fact("digest", answer.digest.slice(0, digestShown), `SHA-256 of all logits: ${answer.digest}`));
    this.node.append(element("footer", "", facts, button), verdict);
  }
}

function fact(name, value, title) {
  return Object.assign(element("div", "", element("dt", "", name), element("dd", "", value)), { title });
}

async function recompute(request, answer, verdict) {
  const say = (kind, text) => Object.assign(verdict, { className: `verdict ${kind}`, textContent: text });
  say("working", "Recomputing without the cache…");
  try {
    const cold = await complete({ ...request, seed: answer.seed, cache_prompt: false }, undefined, () => {});
    const { prompt_n: computed, prompt_ms: took } = cold.timings;
    const cost = `${count(computed)} prompt tokens took ${count(Math.round(took))} ms cold, ` +
      `against ${count(Math.round(answer.timings.prompt_ms))} ms before.`;
    if (cold.digest === answer.digest && cold.text === answer.text && cold.reasoning === answer.reasoning) {
      say("same", `✓ The digests match. ${cost}`);
    } else {
      say("different", `✗ The cold answer differs: its digest is ${cold.digest.slice(0, digestShown)}.`);
    }
  } catch (error) {
    say("failed", error.message);
  }
}
