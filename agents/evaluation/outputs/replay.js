// The replay's viewer. Points are [north, east, up], and Plotly's x, y and z are east, north and up.

const [SHAPE, CENTRE, HALF, COLOUR, YAW, ROLL, PITCH] = [0, 1, 4, 7, 10, 11, 12]; // the columns of a solid's row
const SEGMENT_COUNT = 12;
const GAP = [NaN, NaN, NaN]; // separates the lines of one trace
const CLOSE_UP_M = 5;

const getElement = (id) => document.getElementById(id);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const formatNumbers = (values, digits = 2) =>
  Array.from(values, (value) => (Number.isFinite(value) ? value.toFixed(digits) : "n/a")).join(", ");

/** An n-dimensional array. `get` returns the flat values under the given leading indices. */
class NdArray {
  constructor(values, shape) {
    Object.assign(this, { values, shape });
  }

  get(...indices) {
    const size = this.shape.slice(indices.length).reduce((product, side) => product * side, 1);
    const start = indices.reduce((offset, index, axis) => offset * this.shape[axis] + index, 0) * size;
    return this.values.subarray(start, start + size);
  }
}

async function decodeArrays(node) {
  if (node === null || typeof node !== "object") return node;
  if (!("zlib" in node)) {
    for (const key of Object.keys(node)) node[key] = await decodeArrays(node[key]);
    return node;
  }
  const bytes = Uint8Array.from(atob(node.zlib), (character) => character.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  return new NdArray(new (node.dtype === "uint8" ? Uint8Array : Float32Array)(buffer), node.shape);
}

// Geometry

/** Return the function that maps [forward, right, up] in a body's frame to the world. */
function makeTransform(centre, roll, pitch, yaw) {
  const [sr, sp, sy] = [roll || 0, pitch || 0, yaw].map(Math.sin);
  const [cr, cp, cy] = [roll || 0, pitch || 0, yaw].map(Math.cos);
  const forward = [cp * cy, cp * sy, sp];
  const right = [sr * sp * cy - cr * sy, sr * sp * sy + cr * cy, -sr * cp];
  const up = [-cr * sp * cy - sr * sy, sr * cy - cr * sp * sy, cr * cp];
  return ([x, y, z]) => range(3).map((axis) => centre[axis] + x * forward[axis] + y * right[axis] + z * up[axis]);
}

/** Append the surface of revolution of `profile`, a list of [radius, height], to `mesh`. */
function addRevolution(mesh, profile, segmentCount, transform, colour) {
  const first = mesh.points.length;
  for (const [radius, height] of profile) {
    for (const segment of range(segmentCount)) {
      const angle = (2 * Math.PI * (segment + 0.5)) / segmentCount;
      mesh.points.push(transform([radius * Math.cos(angle), radius * Math.sin(angle), height]));
    }
  }
  for (const ring of range(profile.length - 1)) {
    for (const segment of range(segmentCount)) {
      const [a, b] = [segment, (segment + 1) % segmentCount].map((index) => first + ring * segmentCount + index);
      if (profile[ring][0]) mesh.faces.push([a, b, b + segmentCount, colour]);
      if (profile[ring + 1][0]) mesh.faces.push([a, b + segmentCount, a + segmentCount, colour]);
    }
  }
}

const makePrism = (bottom, top = bottom) => [[0, -1], [bottom, -1], [top, 1], [0, 1]];
const SPHERE = range(7).map((ring) => [ring % 6 && Math.sin((ring * Math.PI) / 6), -Math.cos((ring * Math.PI) / 6)]);
const UNIT_SHAPES = [[makePrism(Math.SQRT2), 4], [SPHERE, SEGMENT_COUNT], [makePrism(1), SEGMENT_COUNT]];
const formatColour = (channels) => `rgb(${Array.from(channels, Math.round).join()})`;

/** `pose` is the centre, the yaw, and optionally the roll and pitch, which replace those of `row`. */
function addSolid(mesh, row, pose = [...row.subarray(CENTRE, HALF), row[YAW]]) {
  const toWorld = makeTransform(pose, pose[4] ?? row[ROLL], pose[5] ?? row[PITCH], pose[3]);
  const transform = (point) => toWorld(point.map((value, axis) => value * row[HALF + axis]));
  addRevolution(mesh, ...UNIT_SHAPES[row[SHAPE]], transform, formatColour(row.subarray(COLOUR, YAW)));
}

function toCoordinates(points) {
  const [y, x, z] = range(3).map((axis) => points.map((point) => point[axis]));
  return { x, y, z };
}

function makeMeshTrace(fill, options = {}) {
  const mesh = { points: [], faces: [] };
  fill(mesh);
  const [i, j, k, facecolor] = range(4).map((column) => mesh.faces.map((face) => face[column]));
  const lighting = { ambient: 0.65, diffuse: 0.7, specular: 0, facenormalsepsilon: 0 };
  const style = { flatshading: true, hoverinfo: "skip", visible: i.length > 0, lighting, ...options };
  return { type: "mesh3d", ...toCoordinates(mesh.points), i, j, k, facecolor, ...style };
}

/** `lines` is a list of [points, colour]. */
function makeLineTrace(lines, width, options = {}) {
  const points = lines.flatMap(([line]) => [...line, GAP]);
  const color = lines.flatMap(([line, colour]) => Array(line.length + 1).fill(colour));
  return { type: "scatter3d", mode: "lines", hoverinfo: "skip", ...toCoordinates(points), line: { color, width }, ...options };
}

function makeMarkerTrace(points, marker) {
  return { type: "scatter3d", mode: "markers", hoverinfo: "x+y+z", ...toCoordinates(points), marker };
}

// The 3D scene

function getTrack(episode, uav, first, last) {
  return range(last - first + 1).map((offset) => episode.position.get(first + offset, uav));
}

/** Return [low, high] along north, east and up around `points`. Plotly clips what lies outside, such as a roof. */
function computeRanges(points) {
  const spans = range(3).map((axis) =>
    points.reduce(([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])], [Infinity, -Infinity]),
  );
  const margin = Math.max(3, 0.15 * Math.max(...spans.map(([low, high]) => high - low)));
  const [north, east] = spans.map(([low, high]) => [low - margin, high + margin]);
  return [north, east, [-0.05, spans[2][1] + Math.max(1, 0.3 * spans[2][1])]];
}

function buildWorld(episode) {
  const tracks = replay.uavs.map((_, uav) => getTrack(episode, uav, 0, episode.lastSteps[uav]));
  const aims = replay.uavs.map((_, uav) => episode.aims.get(0, uav)).filter((aim) => Number.isFinite(aim[0]));
  const solids = makeMeshTrace((mesh) => {
    for (let row = episode.poses.shape[1]; row < episode.solids.shape[0]; row++) addSolid(mesh, episode.solids.get(row));
  });
  const addZones = (mesh) => {
    for (const [north, east, radius, topRadius, height] of replay.zones) {
      const transform = ([x, y, z]) => [north + x, east + y, ((z + 1) * height) / 2];
      addRevolution(mesh, makePrism(radius, topRadius), 2 * SEGMENT_COUNT, transform, "#d9534f");
    }
  };
  const addModel = (mesh) => {
    const { vertices, faces, colours } = replay.mesh;
    mesh.points = range(vertices.shape[0]).map((index) => vertices.get(index));
    mesh.faces = range(faces.shape[0]).map((index) => [...faces.get(index), formatColour(colours.get(index))]);
  };
  const paths = makeLineTrace(tracks.map((track, uav) => [track, replay.uavs[uav].colour]), 2);
  const traces = [solids, makeMeshTrace(addZones, { opacity: 0.25 }), paths, ...(replay.mesh ? [makeMeshTrace(addModel)] : [])];
  return { traces, ranges: computeRanges([...tracks.flat(), ...aims]) };
}

/** Return a quadrotor's arms and a line along its heading, as [points, colour]. */
function makeAirframe(episode, uav, step, sizeM) {
  const transform = makeTransform(episode.position.get(step, uav), ...episode.attitude.get(step, uav));
  const lines = [[[0.7, 0.7, 0], [-0.7, -0.7, 0]], [[0.7, -0.7, 0], [-0.7, 0.7, 0]], [[0, 0, 0], [1.8, 0, 0]]];
  const scalePoint = (point) => transform(point.map((value) => value * sizeM));
  return lines.map((line, index) => [line.map(scalePoint), index < 2 ? replay.uavs[uav].colour : "#111111"]);
}

function buildMovingTraces(episode, step, selectedUav, minSizeM) {
  const uavs = range(replay.uavs.length);
  const steps = episode.lastSteps.map((last) => Math.min(step, last));
  const solids = makeMeshTrace((mesh) => {
    for (const row of range(episode.poses.shape[1])) addSolid(mesh, episode.solids.get(row), episode.poses.get(step, row));
  });
  const getSize = (uav) => Math.max(replay.uavs[uav].radiusM, minSizeM);
  const failedUavs = uavs.filter((uav) => episode.failed[uav] && step >= episode.lastSteps[uav]);
  const getPosition = (uav) => episode.position.get(steps[uav], uav);
  return [
    solids,
    makeLineTrace([[getTrack(episode, selectedUav, 0, steps[selectedUav]), replay.uavs[selectedUav].colour]], 6),
    makeLineTrace(uavs.flatMap((uav) => makeAirframe(episode, uav, steps[uav], getSize(uav))), 7),
    makeMarkerTrace(uavs.map((uav) => episode.aims.get(steps[uav], uav)), { color: "#e6b400", symbol: "diamond", size: 5 }),
    makeMarkerTrace(failedUavs.map(getPosition), { color: "#e5191f", symbol: "circle-open", size: 12 }),
  ];
}

function drawScene(episode, step, uav) {
  episode.world ??= buildWorld(episode);
  const isCloseUp = getElement("follow").checked;
  const [north, east, up] = episode.position.get(step, uav);
  const closeUp = [north, east].map((centre) => [centre - CLOSE_UP_M, centre + CLOSE_UP_M]);
  const ranges = isCloseUp ? [...closeUp, [Math.max(-0.05, up - CLOSE_UP_M), up + 1]] : episode.world.ranges;
  const sides = ranges.map(([low, high]) => high - low);
  const longest = Math.max(...sides);
  const [yaxis, xaxis, zaxis] = ["north (m)", "east (m)", "altitude (m)"].map((text, axis) => ({
    title: { text },
    range: ranges[axis],
    showspikes: false,
    showbackground: axis === 2,
    backgroundcolor: "#e4ebdc",
    nticks: axis === 2 ? 3 : 6,
  }));
  const [y, x, z] = sides.map((side) => (1.5 * side) / longest);
  const camera = { eye: { x: 0.35, y: -1.25, z: 1.75 } };
  const scene = { xaxis, yaxis, zaxis, aspectmode: "manual", aspectratio: { x, y, z }, camera, dragmode: "turntable" };
  const layout = { scene, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, uirevision: `${episode.title} ${isCloseUp}` };
  const traces = [...episode.world.traces, ...buildMovingTraces(episode, step, uav, longest / 60)];
  return Plotly.react("scene", traces, layout, { responsive: true, displayModeBar: false });
}

// The side panel

function fillTable(id, entries) {
  const table = getElement(id);
  table.replaceChildren();
  for (const [name, text] of entries) {
    const row = table.insertRow();
    row.append(Object.assign(document.createElement("th"), { textContent: name }));
    row.insertCell().textContent = text;
  }
}

/** Return a figure of (channels, height, width) values. Floats are scaled to the episode's range. */
function makeImageFigure(observation, step) {
  const { name, unit, values: array } = observation;
  const [, channelCount, height, width] = array.shape;
  const widenRange = ([low, high], value) => [Math.min(low, value), Math.max(high, value)];
  observation.limits ??= array.values instanceof Uint8Array ? [0, 255] : array.values.reduce(widenRange, [0, 0]);
  const [[low, high], values, image] = [observation.limits, array.get(step), new ImageData(width, height)];
  image.data.fill(255);
  for (const pixel of range(width * height)) {
    for (const channel of range(3)) {
      const value = values[(channelCount === 3 ? channel : 0) * width * height + pixel];
      image.data[4 * pixel + channel] = (255 * (value - low)) / (high - low || 1);
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const scale = array.values instanceof Uint8Array ? "" : `: black is ${low.toFixed(2)}, white is ${high.toFixed(2)} ${unit}`;
  return makeFigure(canvas, name + scale);
}

function makeBoxFigure([left, top, right, bottom, area]) {
  const side = 128;
  const canvas = Object.assign(document.createElement("canvas"), { width: side, height: side, style: "max-width: 8em" });
  const context = Object.assign(canvas.getContext("2d"), { strokeStyle: "#e85d04", lineWidth: 2 });
  if (area) context.strokeRect(left * side, top * side, (right - left) * side, (bottom - top) * side);
  return makeFigure(canvas, `detector's box: ${area ? formatNumbers([left, top, right, bottom]) : "none"}`);
}

function makeFigure(canvas, caption) {
  const figure = document.createElement("figure");
  figure.append(Object.assign(document.createElement("figcaption"), { textContent: caption }), canvas);
  return figure;
}

function formatObservation({ form, values }, step) {
  if (form !== "set") return formatNumbers(values.get(step));
  const members = range(values.shape[1]).map((member) => values.get(step, member));
  return members.filter((member) => member[0]).map((member) => formatNumbers(member.subarray(1), 1)).join("\n") || "none";
}

function drawPanel(episode, time, uav) {
  const [lastStep, details] = [episode.lastSteps[uav], episode.details[uav]];
  const step = Math.min(time, lastStep);
  fillTable("state", [
    ["status", step === lastStep ? `${episode.outcomes[uav]} at step ${lastStep}` : "flying"],
    ["north, east, up (m)", formatNumbers(episode.position.get(step, uav), 1)],
    ["roll, pitch, yaw (°)", formatNumbers(episode.attitude.get(step, uav).map((angle) => (angle * 180) / Math.PI), 0)],
    ["speed (m/s)", formatNumbers(episode.speed.get(step, uav))],
  ]);
  const inputStep = Math.min(step, lastStep - 1); // the policy does not run at the last step
  const action = episode.action.get(inputStep + 1, uav).subarray(0, replay.uavs[uav].actionSize);
  fillTable("policy", [
    [step === lastStep ? "last action" : "action", formatNumbers(action)],
    [step === lastStep ? "last value" : "value", formatNumbers(episode.value.get(inputStep, uav))],
  ]);
  const observations = details?.observations ?? [];
  const images = observations.filter(({ form }) => form === "image").map((image) => makeImageFigure(image, inputStep));
  getElement("images").replaceChildren(...images, ...(replay.hasDetector ? [makeBoxFigure(episode.box.get(inputStep, uav))] : []));
  const omitted = [["", "Omitted for this UAV, to keep the file small."]];
  const vectors = observations.filter(({ form }) => form !== "image");
  fillTable("observations", details ? vectors.map((vector) => [vector.name, formatObservation(vector, inputStep)]) : omitted);
  const formatReward = (name, term) => [name, formatNumbers(details.rewards.get(step, term))];
  fillTable("rewards", details ? replay.rewardNames.map(formatReward) : omitted);
}

// Controls

const replay = await decodeArrays(JSON.parse(getElement("data").textContent));
const [episodeMenu, uavMenu, slider, playButton] = ["episode", "uav", "time", "play"].map(getElement);
let pendingFrame = 0;
let playbackStart = null; // the clock's time, in milliseconds, at which the playback was at step 0

function render() {
  const [episode, step, uav] = [replay.episodes[episodeMenu.selectedIndex], slider.valueAsNumber, uavMenu.selectedIndex];
  getElement("clock").textContent = `step ${step} of ${slider.max}, ${(step * replay.stepS).toFixed(2)} s`;
  drawPanel(episode, step, uav);
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(() => drawScene(episode, step, uav));
}

function setPlaying(isPlaying) {
  playbackStart = isPlaying ? performance.now() - 1000 * replay.stepS * (slider.value % slider.max) : null;
  playButton.textContent = isPlaying ? "Pause" : "Play";
  if (isPlaying) advancePlayback();
}

function advancePlayback() {
  if (playbackStart === null) return;
  const step = Math.floor((performance.now() - playbackStart) / 1000 / replay.stepS);
  if (step !== slider.valueAsNumber) {
    slider.value = step;
    render();
  }
  if (step >= Number(slider.max)) setPlaying(false);
  else setTimeout(advancePlayback, 40);
}

function selectEpisode() {
  const episode = replay.episodes[episodeMenu.selectedIndex];
  uavMenu.replaceChildren(...replay.uavs.map(({ name }, uav) => new Option(`${name}: ${episode.outcomes[uav]}`)));
  uavMenu.selectedIndex = episode.firstUav;
  Object.assign(slider, { max: episode.position.shape[0] - 1, value: 0 });
  setPlaying(false);
  render();
}

episodeMenu.append(...replay.episodes.map(({ title }) => new Option(title)));
episodeMenu.onchange = selectEpisode;
uavMenu.onchange = getElement("follow").onchange = render;
playButton.onclick = () => setPlaying(playbackStart === null);
slider.oninput = () => {
  setPlaying(false);
  render();
};
selectEpisode();
