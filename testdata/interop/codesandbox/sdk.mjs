// Uses the fake at CSB_BASE_URL through the vendor's SDK. The first argument is a
// sandbox that our client created, with a file "from-sbx"; it gets a copy named "from-sdk".
import assert from "node:assert/strict";
import { CodeSandbox } from "@codesandbox/sdk";

assert.match(process.env.CSB_BASE_URL, /^http:\/\/127\.0\.0\.1:/);
const { sandboxes, hosts } = new CodeSandbox(process.env.CSB_API_KEY, { baseUrl: process.env.CSB_BASE_URL });
const ids = async (filter) => (await sandboxes.list(filter)).sandboxes.map((s) => s.id).sort();

const theirs = process.argv[2];
const shared = await (await sandboxes.resume(theirs)).connect();
await shared.fs.writeFile("from-sdk", await shared.fs.readFile("from-sbx"));
shared.dispose();

await assert.rejects(sandboxes.create({ id: "sbx@absent" }), /not found/i);
const sandbox = await sandboxes.create({ title: "t", hibernationTimeoutSeconds: 600 });
assert.equal(sandbox.bootupType, "FORK");
await sandbox.updateHibernationTimeout(900);
assert.equal((await sandboxes.get(sandbox.id)).title, "t");

const expiresAt = new Date("2100-01-01T00:00:00Z");
const token = await hosts.createToken(sandbox.id, { expiresAt });
assert.deepEqual([token.sandboxId, token.expiresAt], [sandbox.id, expiresAt]);
assert.match(hosts.getHeaders(token)["csb-preview-token"], /^prv_/);

const client = await sandbox.connect();
assert.equal(await client.commands.run("printf '%s\\n' \"$A\"", { env: { A: "it's" } }), "it's\r\n");
assert.equal(await client.commands.run("echo err >&2"), "err\r\n");
assert.equal(await client.commands.run("printf 'a\\377b'"), "a\uFFFDb");
await assert.rejects(client.commands.run("echo no; exit 7"), (error) => {
  assert.equal(error.exitCode, 7);
  assert.match(error.output, /^no\r\n/);
  return true;
});

await client.fs.mkdir("d/e", true);
for (const size of [0, 300, 70000]) {
  const content = Uint8Array.from({ length: size }, (_, i) => i);
  await client.fs.writeFile("d/e/f", content);
  assert.deepEqual(Uint8Array.from(await client.fs.readFile("d/e/f")), content);
  assert.equal((await client.fs.stat("d/e/f")).size, size);
}
await client.fs.remove("d", true);
await assert.rejects(client.fs.readFile("d/e/f"), /^Error: 2:/);

await client.commands.runBackground("sleep 600", { name: "server" });
let server;
while (!server) server = (await client.commands.getAll()).find((command) => command.name === "server");
await server.open();
await server.kill();
assert.deepEqual(await client.commands.getAll(), []);
client.dispose();

await sandboxes.hibernate(sandbox.id);
await assert.rejects(sandboxes.hibernate(sandbox.id), /not found/i);
assert.deepEqual(await ids({ status: "running" }), [theirs]);
assert.deepEqual(await ids({ tags: ["sdk"], pagination: { page: 1, pageSize: 1 } }), [theirs, sandbox.id]);
assert.equal((await sandboxes.resume(sandbox.id)).bootupType, "RESUME");
await sandboxes.shutdown(sandbox.id);
assert.equal((await sandboxes.resume(sandbox.id)).bootupType, "CLEAN");
await sandboxes.delete(sandbox.id);
