// An npm registry of real packages.
//
// Usage: registry.mjs fetch DIRECTORY   saves all that the lockfile in DIRECTORY names, from the user's registry
//        registry.mjs serve DIRECTORY ADDRESS NAME
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import https from "node:https";
import zlib from "node:zlib";

const [action, directory, address, host] = process.argv.slice(2);
/** @type {(path: string) => string} */
const file = (path) => `${directory}/files/${encodeURIComponent(path)}`;

/** @type {() => Promise<void>} */
async function save() {
  const registry = execFileSync("npm", ["config", "get", "registry"], { encoding: "utf8" }).trim().replace(/\/$/, "");
  const { packages } = JSON.parse(fs.readFileSync(`${directory}/package-lock.json`, "utf8"));
  const tarballs = Object.entries(packages).slice(1).map(([place, { name = place.split("node_modules/").at(-1), version }]) =>
    `/${name}/-/${name.split("/").at(-1)}-${version}.tgz`);
  const paths = [...new Set(tarballs.flatMap((path) => [path, path.split("/-/")[0]]))];
  fs.mkdirSync(`${directory}/files`);
  const work = async () => {
    for (let path; (path = paths.pop()); ) {
      const response = await fetch(registry + path);
      if (!response.ok) throw new Error(`${path}: ${response.status}`);
      const bytes = Buffer.from(await response.arrayBuffer());
      fs.writeFileSync(file(path), path.endsWith(".tgz") ? bytes : bytes.toString().replaceAll(registry, "REGISTRY"));
    }
  };
  await Promise.all(Array.from({ length: 8 }, work));
}

/**
 * Versions that came after the lockfile are left out, and one package in ten gets one that was published
 * just now. Like the public registry, it sends the short form where that is asked for.
 * @type {(text: string, index: number) => Buffer[]}
 */
function forms(text, index) {
  const full = JSON.parse(text.replaceAll("REGISTRY", `https://${host}`));
  const before = fs.readFileSync(`${directory}/before`, "utf8").trim();
  const isLocked = (version) => fs.existsSync(file(`/${full.name}/-/${full.name.split("/").at(-1)}-${version}.tgz`));
  const kept = Object.entries(full.versions).filter(([version]) => full.time[version] < before || isLocked(version));
  full["dist-tags"] = { latest: kept.findLast(([version]) => isLocked(version))[0] };
  full.versions = Object.fromEntries(kept);
  if (index % 10 === 0) {
    full.versions["9999.0.0"] = { ...kept.at(-1)[1], version: "9999.0.0" };
    full.time["9999.0.0"] = new Date().toISOString();
  }
  const needed = /^(name|version|dist|bin|engines|os|cpu|libc|deprecated|funding|hasInstallScript|(?!dev).*ependencies.*)$/;
  const cut = ([version, all]) => [version, Object.fromEntries(Object.entries(all).filter(([key]) => needed.test(key)))];
  const short = { name: full.name, "dist-tags": full["dist-tags"], versions: Object.fromEntries(Object.entries(full.versions).map(cut)) };
  return [full, short].map((form) => zlib.gzipSync(JSON.stringify(form)));
}

/** @type {() => void} */
function serve() {
  const all = new Map();
  fs.readdirSync(`${directory}/files`).map(decodeURIComponent).forEach((path) => {
    const bytes = fs.readFileSync(file(path));
    all.set(path, path.endsWith(".tgz") ? [bytes, bytes] : forms(bytes.toString(), all.size));
  });
  const keys = { key: fs.readFileSync("server.key"), cert: fs.readFileSync("server.pem") };
  https.createServer(keys, (request, response) => {
    const body = all.get(decodeURIComponent(request.url))?.[Number(/install-v1/.test(request.headers.accept))];
    const kind = request.url.endsWith(".tgz") ? {} : { "Content-Type": "application/json", "Content-Encoding": "gzip" };
    response.writeHead(body ? 200 : 404, body && { ...kind, "Content-Length": body.length }).end(body);
  }).listen(443, address);
}

await (action === "fetch" ? save() : serve());
