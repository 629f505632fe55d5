// Sightings on their way to the server.

/* exported sendSightings, sightingsSent */

// Each batch has a key of its own in localStorage. So it outlasts its tab, and any other tab can send it.
const SIGHTINGS_KEY_PREFIX = "evalwright-sightings-";
const SIGHTINGS_PER_REQUEST = 30;

/** @type {Promise<void>} */
let sightingsSending = Promise.resolve();

/**
 * Tries until the server has them, whichever screen is shown by then.
 * @param {Sighting[]} sightings
 */
function sendSightings(sightings) {
  localStorage.setItem(SIGHTINGS_KEY_PREFIX + crypto.randomUUID(), JSON.stringify(sightings));
  sightingsSent();
}

/** Waits until the server has every tab's sightings so far. A label that overtook one would be stored as blind. */
function sightingsSent() {
  sightingsSending = sightingsSending.then(sendStoredSightings);
  return sightingsSending;
}

async function sendStoredSightings() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(SIGHTINGS_KEY_PREFIX));
  /** @type {Sighting[]} */
  const unsent = keys.flatMap((key) => JSON.parse(localStorage.getItem(key) ?? "[]"));
  for (let start = 0; start < unsent.length; start += SIGHTINGS_PER_REQUEST) {
    const sightings = unsent.slice(start, start + SIGHTINGS_PER_REQUEST);
    const trialIds = sightings.flatMap((sighting) => ("trial" in sighting ? [sighting.trial] : []));
    const tests = sightings.filter((sighting) => "test" in sighting);
    // The server passes over a trial that is gone, so it refuses only what it would never take.
    await callUntilAnswered("shown", { trial_ids: trialIds, tests }).catch(() => {});
  }
  for (const key of keys) localStorage.removeItem(key);
}
