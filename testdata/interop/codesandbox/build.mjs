// Builds an image on the fake at CSB_BASE_URL with the vendor's CLI. Arguments: the image and the alias.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

assert.match(process.env.CSB_BASE_URL, /^http:\/\/127\.0\.0\.1:/);
const [image, alias] = process.argv.slice(2);
mkdirSync("template/.codesandbox", { recursive: true });
writeFileSync("template/.codesandbox/Dockerfile", `FROM ${image}\n`);
const cli = fileURLToPath(new URL("node_modules/.bin/csb", import.meta.url));
execFileSync(process.execPath, [cli, "build", "template", "--alias", alias, "--ci"], { stdio: "inherit" });
