// Calls to the viewer's server, and the token that they carry.

/* exported ApiError, keepToken, callApi, callUntilAnswered, pause, retryDelay, connectionNotice, Refresher,
   skipUnchanged */

const TOKEN_KEY = "evalwright-token";
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 3000;
// The server understood the request and refused it, so it would do so again.
const REFUSAL_STATUSES = [400, 413];
// The server stops its work on these when the request is aborted.
const STOPPABLE_ROUTES = ["table"];

/** Says that the server is not answering, for as long as that lasts. */
const connectionNotice = h("p.notice.bad", { role: "alert", hidden: true });

/** A failed call, with a message that is fit to show. */
class ApiError extends Error {
  /**
   * @param {string} message
   * @param {boolean} isRefusal
   */
  constructor(message, isRefusal) {
    super(message);
    this.isRefusal = isRefusal;
  }
}

/**
 * Keeps the token for every tab of this address. A cookie would also go to servers on this machine's other ports.
 * @param {string} token
 */
function keepToken(token) {
  localStorage.setItem(TOKEN_KEY, token);
}

/**
 * Calls the server once.
 * @template {keyof Api} Name
 * @param {Name} name
 * @param {Api[Name]["request"]} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Api[Name]["reply"]>}
 */
async function callApi(name, body, signal) {
  const headers = { "X-Token": localStorage.getItem(TOKEN_KEY) ?? "" };
  const request = { method: "POST", headers, body: JSON.stringify(body), signal };
  const response = await fetch(`/api/${name}`, request).catch(() => {
    throw new ApiError("The server does not answer. Is `evalwright view` still running?", false);
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  const message = reply?.error ?? `The server failed with status ${response.status}.`;
  throw new ApiError(message, REFUSAL_STATUSES.includes(response.status));
}

/**
 * Calls the server until it answers or refuses.
 * @template {keyof Api} Name
 * @param {Name} name
 * @param {Api[Name]["request"]} body
 * @param {AbortSignal} [signal] Ends the tries, once nobody waits for the reply.
 * @returns {Promise<Api[Name]["reply"]>}
 */
async function callUntilAnswered(name, body, signal) {
  for (let failures = 0; ; failures += 1) {
    try {
      const reply = await callApi(name, body, STOPPABLE_ROUTES.includes(name) ? signal : undefined);
      connectionNotice.hidden = true;
      return reply;
    } catch (error) {
      if (!(error instanceof ApiError) || error.isRefusal || signal?.aborted) throw error;
      if (connectionNotice.textContent !== error.message) setChildren(connectionNotice, error.message);
      connectionNotice.hidden = false;
      await pause(retryDelay(failures));
    }
  }
}

/** @param {number} failures How many tries in a row failed before the last. */
function retryDelay(failures) {
  return Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS);
}

/** @param {number} ms */
function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Runs a reload when asked, one at a time. Any number of requests during one lead to a single one after it. */
class Refresher {
  #reload;
  #onError;
  #isRunning = false;
  #isWanted = false;

  /**
   * @param {() => Promise<void>} reload
   * @param {(error: Error) => void} onError
   */
  constructor(reload, onError) {
    this.#reload = reload;
    this.#onError = onError;
  }

  async request() {
    this.#isWanted = true;
    if (this.#isRunning) return;
    this.#isRunning = true;
    while (this.#isWanted) {
      this.#isWanted = false;
      await this.#reload().catch(this.#onError);
    }
    this.#isRunning = false;
  }
}

/**
 * Wraps a drawing function so that it is skipped when its data is unchanged, which keeps focus and selections.
 * @template Data
 * @param {(data: Data) => void} draw
 * @returns {(data: Data) => void}
 */
function skipUnchanged(draw) {
  let drawn = "";
  return (data) => {
    const json = JSON.stringify(data);
    if (json === drawn) return;
    drawn = json;
    draw(data);
  };
}
