// The season's summary page.

import { createLineChart } from "./charts.js";
import { enqueueTask, getJson, postJson, refreshRun, run, sendRequest } from "./client.js";
import {
  createElement, createSwatch, formatCount, formatDeploymentName, formatTime, getElement, setChildren, showMessage,
} from "./dom.js";

const MAX_LISTED_CLASSES = 4;
const LOW_CONFIDENCE_NOTE = "low confidence: a new scene, or no animals";
let season = null;

const getLink = (deployment) => `#${new URLSearchParams({ file: deployment.file })}`;
const getSiteName = (site) => site.site || "No site";
const getSiteColour = (index) => `hsl(${(195 + 137.5 * index) % 360} 75% 66%)`;
const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));

/** A deployment needs every MaxN settled. Images outside any deployment have no MaxN, so each needs a check. */
function needsReview(deployment) {
  if (!deployment.name) return deployment.checked_count < deployment.frame_count;
  return deployment.frame_count > 0 && deployment.classes.some((row) => !row.reviewed);
}

/** Open the first deployment that needs review, searching onwards from the one that starts with `currentFile`. */
export async function openNextDeployment(currentFile) {
  do season = await getJson("season");
  while (season.pending_count);
  const index = season.deployments.findIndex((deployment) => deployment.file === currentFile);
  const others = [...season.deployments.slice(index + 1), ...season.deployments.slice(0, Math.max(0, index))];
  const next = others.find(needsReview);
  location.hash = next ? getLink(next) : "";
}

export async function openSeason() {
  season = await getJson("season");
  getElement("breadcrumb").textContent = "";
  const extremes = [Math.min(...run.thresholds), Math.max(...run.thresholds)].map((value) => Number(value.toFixed(3)));
  const threshold = extremes[0] === extremes[1] ? extremes[0] : `${extremes.join(" to ")}, by class`;
  getElement("run-description").textContent = `${run.directory} · ${run.model} · threshold ${threshold}`;
  if (run.label_file) {
    getElement("season-title").textContent = "Draft labels";
    getElement("run-description").textContent = `Confirmed frames are saved in ${run.label_file}`;
  }
  for (const id of ["export-frames", "download-table"]) getElement(id).hidden = Boolean(run.label_file);
  renderTotals();
  renderSites();
  renderCurves();
  renderDeployments();
  getElement("season").dataset.pendingCount = season.pending_count;
  if (season.pending_count) enqueueTask(() => getElement("season").hidden || openSeason());
}

function renderTotals() {
  const { deployments, pending_count: pendingCount } = season;
  const openCount = deployments.filter(needsReview).length;
  const incompleteCount = deployments.filter((deployment) => deployment.problems.length).length;
  const rows = deployments.flatMap((deployment) => deployment.classes);
  const seenClasses = new Set(rows.filter((row) => row.maxn).map((row) => row.class));
  const totals = [
    [deployments.length + pendingCount, pendingCount ? `deployments (counting ${pendingCount})` : "deployments", null],
    [openCount, "to review", openCount ? "open" : "done"],
    [incompleteCount, "incomplete", incompleteCount ? "error" : null],
    [seenClasses.size, "species seen", null],
    [deployments.reduce((sum, deployment) => sum + deployment.checked_count, 0), "frames checked", null],
  ];
  setChildren("totals", totals.map(([count, label, name]) =>
    createElement("div", {}, createElement("strong", { class: name }, count.toLocaleString("en")), label)));
  getElement("continue-review").disabled = !openCount && !pendingCount;
}

function renderSites() {
  const { sites, classes } = season;
  const labels = [...classes.keys()].filter((label) => sites.some((site) => site.max_maxn[label]));
  const largestMean = Math.max(0, ...sites.map((site) => Math.max(...site.mean_maxn)));
  const createCell = (site, label) => createElement(
    "td",
    {
      class: site.reviewed[label] ? null : "unreviewed",
      style: { background: `rgb(40 150 200 / ${0.6 * Math.sqrt(site.mean_maxn[label] / largestMean)})` },
    },
    createElement("strong", {}, +site.mean_maxn[label].toFixed(2)),
    createElement("small", {}, `max ${site.max_maxn[label]} · ${site.occurrences[label]} of ${site.deployment_count}`),
  );
  getElement("site-section").hidden = !labels.length;
  setChildren(
    "sites",
    createRow("th", ["Site", ...labels.map((label) => classes[label])]),
    sites.map((site) => createElement(
      "tr", {}, createElement("th", {}, getSiteName(site)), labels.map((label) => createCell(site, label)))),
  );
}

function renderCurves() {
  const getSeries = (key) =>
    season.sites.map((site, index) => ({ name: getSiteName(site), colour: getSiteColour(index), points: site[key] }));
  getElement("curve-section").hidden = !season.sites.length;
  setChildren(
    "curves",
    createLineChart("MaxN summed over species, per deployment", "minutes", getSeries("maxn_by_time")),
    createLineChart("Species per deployment", "minutes", getSeries("species_by_time")),
    createLineChart("Species per site", "deployments", getSeries("species_by_deployments"), 1),
  );
  setChildren("legend", season.sites.map((site, index) =>
    createElement("span", {}, createSwatch(getSiteColour(index)), " ", getSiteName(site))));
}

function describeProgress(deployment) {
  if (!deployment.frame_count) return createElement("span", { class: "error" }, "no frames");
  if (!needsReview(deployment)) return createElement("span", { class: "done" }, "✓ reviewed");
  const openClasses = deployment.classes.filter((row) => !row.reviewed && row.maxn);
  let text = `${formatCount(deployment.frame_count - deployment.checked_count, "image")} to check`;
  if (deployment.name) text = openClasses.length ? `${openClasses.length} species to review` : "empty, to confirm";
  return createElement("span", { class: "open" }, text);
}

function createDeploymentRow(deployment) {
  const name = formatDeploymentName(deployment);
  const seen = deployment.classes.filter((row) => row.maxn).sort((first, second) => second.maxn - first.maxn);
  const maxn = seen.slice(0, MAX_LISTED_CLASSES).map((row) => `${row.class} ${row.maxn}`);
  if (seen.length > MAX_LISTED_CLASSES) maxn.push(`${seen.length - MAX_LISTED_CLASSES} more`);
  return createRow("td", [
    [
      deployment.frame_count ? createElement("a", { href: getLink(deployment) }, name) : name,
      ...deployment.problems.map((problem) => createElement("small", { class: "error" }, problem)),
      deployment.has_low_confidence ? createElement("small", { class: "open" }, LOW_CONFIDENCE_NOTE) : null,
    ],
    deployment.site,
    deployment.seconds === null ? formatCount(deployment.frame_count, "image") : formatTime(deployment.seconds),
    maxn.join(", "),
    deployment.audited_count ? formatCount(deployment.audited_count, "frame") : "",
    describeProgress(deployment),
  ]);
}

function renderDeployments() {
  const filter = getElement("deployment-filter").value.toLowerCase();
  const listed = season.deployments
    .filter((deployment) => `${formatDeploymentName(deployment)} ${deployment.site}`.toLowerCase().includes(filter))
    .filter((deployment) => needsReview(deployment) || !getElement("only-unreviewed").checked);
  const header = createRow("th", ["Deployment", "Site", "Length", "MaxN", "Audit", "Review"]);
  setChildren("deployments", header, listed.map(createDeploymentRow));
}

async function downloadTable() {
  const url = URL.createObjectURL(await (await sendRequest("/deployments.csv")).blob());
  createElement("a", { href: url, download: "deployments.csv" }).click();
  await refreshRun();
}

async function exportFrames() {
  showMessage("Exporting the checked frames…", { persistent: true });
  const { frame_count: frameCount, directory } = await postJson("export");
  showMessage(`${formatCount(frameCount, "frame")} with labels written to ${directory}`, { persistent: true });
}

getElement("deployment-filter").addEventListener("input", renderDeployments);
getElement("only-unreviewed").addEventListener("input", renderDeployments);
getElement("continue-review").addEventListener("click", () => enqueueTask(() => openNextDeployment()));
getElement("download-table").addEventListener("click", () => enqueueTask(downloadTable));
getElement("export-frames").addEventListener("click", () => enqueueTask(exportFrames));
