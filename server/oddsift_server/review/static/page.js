"use strict";

const REFRESH_INTERVAL_MS = 2000;
const DEFERRED_POLL_MS = 500;
const livePanel = document.getElementById("live");
const form = document.querySelector("form");

form?.addEventListener("change", () => form.submit());
for (const time of document.querySelectorAll("time")) {
  time.textContent = new Date(time.dateTime).toLocaleString();
}

document.querySelector(".photos")?.addEventListener("click", ({ target }) => {
  if (!target.matches("img")) return;
  target.closest("article").classList.toggle("enlarged");
  target.scrollIntoView({ block: "nearest" });
});

function fetchPath(path) {
  // The page's URL may contain credentials, which fetch rejects.
  return fetch(new URL(path, location.origin + location.pathname));
}

async function parseFragment(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html").body;
}

// Return whether the server answered. It is busy while it computes other visitors' maps.
async function loadDetails(link) {
  const response = await fetchPath(link.getAttribute("href"));
  if (response.ok) link.closest(".details").replaceChildren(...(await parseFragment(response)).childNodes);
  else if (response.status === 404) link.replaceWith("The outlier is no longer in Redis.");
  return !link.isConnected;
}

// An anomaly map can take a second, so they load one at a time, and only near the viewport.
async function loadDeferredCards() {
  const links = [...document.querySelectorAll(".deferred")];
  if (!links.length) return;
  const link = links.find((candidate) => {
    const { top, bottom } = candidate.getBoundingClientRect();
    return bottom > 0 && top < 2 * innerHeight;
  });
  const isLoaded = link && (await loadDetails(link).catch(() => false));
  setTimeout(loadDeferredCards, isLoaded ? 0 : DEFERRED_POLL_MS);
}

// Only the metrics refresh automatically, because a shifting gallery would be hard to review.
async function refreshMetrics() {
  const response = await fetchPath(livePanel.dataset.source);
  if (!response.ok && response.status !== 503) throw new Error(response.statusText);
  const fragment = await parseFragment(response);
  const hasNewOutliers = fragment.querySelector("[data-new-count]:not([data-new-count='0'])");
  if (response.ok && (!form || (hasNewOutliers && document.getElementById("empty-state")))) location.reload();
  const hadFocus = livePanel.contains(document.activeElement);
  livePanel.replaceChildren(...fragment.childNodes);
  if (hadFocus) livePanel.querySelector("a")?.focus();
}

async function pollMetrics() {
  if (!document.hidden) {
    const isReachable = await refreshMetrics().then(() => true, () => false);
    document.getElementById("unreachable").hidden = isReachable;
    livePanel.classList.toggle("stale", !isReachable);
  }
  setTimeout(pollMetrics, REFRESH_INTERVAL_MS);
}

setTimeout(pollMetrics, REFRESH_INTERVAL_MS);
loadDeferredCards();
