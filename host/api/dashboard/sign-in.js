// Gets a token: for a code from the daemon, or from whoever is signing in.

import { messageOf, post, request, setToken, statusOf } from "./api.js";
import { h, make, render } from "./dom.js";
import { code, notice } from "./parts.js";

/** @import {Page} from "./types.js" */

/** The code in the address, which is taken out of the address and the history. */
export function takeCode() {
  if (!location.hash.startsWith("#code=")) return undefined;
  const found = location.hash.slice("#code=".length);
  history.replaceState(null, "", "#/");
  return found;
}

/** Gives the trouble, or nothing. @param {string} offered */
export async function redeem(offered) {
  try {
    setToken((await post("/sign-in", { body: JSON.stringify({ code: offered }), bearer: "" })).token);
    return "";
  } catch (error) {
    return statusOf(error) === 401 ? "That link has been used, or is more than 15 minutes old." : messageOf(error);
  }
}

/** Gives the trouble, or nothing. @param {string} token */
async function tryToken(token) {
  const refused = "The node refused that token.";
  // Anything else cannot be sent in a header.
  if (!/^[!-~]+$/.test(token)) return refused;
  try {
    await request("/node/status", { bearer: token });
    setToken(token);
    return "";
  } catch (error) {
    return statusOf(error) === 401 ? refused : messageOf(error);
  }
}

/** @param {Page} page @param {string} trouble @param {() => void} signedIn */
export function signInPage({ root }, trouble, signedIn) {
  const input = make("input", { id: "token", type: "password", autocomplete: "off", required: true });
  /** @param {Event} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    trouble = await tryToken(input.value.trim());
    if (!trouble) return signedIn();
    draw();
    input.select();
  };
  const draw = () => render(root, h("div.sign-in", {},
    h("img", { src: "icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Sign in to Berth"),
    trouble && notice("bad", trouble),
    h("p", {}, "Run this, and open the link that it prints:"),
    h("pre", {}, "berth dashboard"),
    h("form", { onsubmit },
      h("label", { for: "token" }, "Or paste your token"),
      h("div.inline", {}, input, h("button.button.primary", { type: "submit" }, "Sign in")),
      h("p.muted", {}, "The operator's is in ", code("api-token"), " in the node's folder. Only this tab keeps it."))));
  draw();
}
