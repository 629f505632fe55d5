// Sightings on their way to the server.

/* exported sendSightings, sightingsSent */

const SIGHTINGS_KEY = "evalwright-sightings";
const SIGHTINGS_PER_REQUEST = 30;

/** @type {Promise<void>} */
let sightingsSending = Promise.resolve();

/** @returns {Sighting[]} They outlast a reload of the tab. */
function unsentSightings() {
  return JSON.parse(sessionStorage.getItem(SIGHTINGS_KEY) ?? "[]");
}

/**
 * Tries until the server has them, whichever screen is shown by then.
 * @param {Sighting[]} sightings
 */
function sendSightings(sightings) {
  sessionStorage.setItem(SIGHTINGS_KEY, JSON.stringify([...unsentSightings(), ...sightings]));
  sightingsSending = sightingsSending.then(sendUnsentSightings);
}

async function sendUnsentSightings() {
  while (unsentSightings().length > 0) {
    const sightings = unsentSightings().slice(0, SIGHTINGS_PER_REQUEST);
    const trialIds = sightings.flatMap((sighting) => ("trial" in sighting ? [sighting.trial] : []));
    const tests = sightings.filter((sighting) => "test" in sighting);
    // The server passes over a trial that is gone, so it refuses only what it would never take.
    await callUntilAnswered("shown", { trial_ids: trialIds, tests }).catch(() => {});
    sessionStorage.setItem(SIGHTINGS_KEY, JSON.stringify(unsentSightings().slice(sightings.length)));
  }
}

/** Waits until the server has every sighting so far. A label that overtook one would be stored as blind. */
function sightingsSent() {
  return sightingsSending;
}
