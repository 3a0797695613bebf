// Drives every route that the Daytona driver uses through Daytona's own SDK.
import assert from 'node:assert/strict'
import { mkdirSync, writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { Daytona, Image } from '@daytonaio/sdk'

// Without this variable the SDK would go to the hosted service.
assert.match(process.env.DAYTONA_API_URL, /^http:\/\/127\.0\.0\.1:\d+\/api$/)
const daytona = new Daytona()
const isNotFound = (error) => error.statusCode === 404

async function runStep(name, check) {
  await check()
  console.log('ok', name)
}

const sandbox = await daytona.create({ envVars: { FOO: 'a b' }, labels: { team: 'a&b' }, networkBlockAll: true, ttlMinutes: 30, autoStopInterval: 0 })
const runCommand = async (command) => (await sandbox.process.executeCommand(command)).result

await runStep('create and get', async () => {
  const found = await daytona.get(sandbox.id)
  assert.equal(found.state, 'started')
  assert.equal(found.autoStopInterval, 0)
  assert.equal(Date.parse(found.autoDestroyAt) - Date.parse(found.createdAt), 30 * 60_000)
  await assert.rejects(daytona.get('nope'), isNotFound)
  await assert.rejects(daytona.create({ snapshot: 'nope' }), { statusCode: 400 })
  await assert.rejects(new Daytona({ apiKey: 'wrong', apiUrl: process.env.DAYTONA_API_URL }).get(sandbox.id), { statusCode: 401 })
})

await runStep('execute', async () => {
  const reply = await sandbox.process.executeCommand('pwd; echo "$FOO $BAR" >&2; exit 3', '/', { BAR: 'c' }, 30)
  assert.deepEqual([reply.exitCode, reply.result], [3, '/\na b c\n'])
  assert.equal(`${await sandbox.getWorkDir()}\n`, await runCommand('pwd'))
  await assert.rejects(sandbox.process.executeCommand('sleep 30', undefined, undefined, 1), { statusCode: 408 })
})

await runStep('terminal', async () => {
  let output = ''
  // Process.createPty uses a newer route, which the open-source daemon lacks.
  const connectTerminal = async (id) => {
    await sandbox.process.apiClient.createPtySession({ id, cols: 100, rows: 30, envs: { BAR: 'c' }, lazyStart: true })
    return sandbox.process.connectPty(id, { onData: (data) => (output += Buffer.from(data)) })
  }
  const terminal = await connectTerminal('first')
  const waitForOutput = async (input, expected) => {
    await terminal.sendInput(input)
    while (!output.includes(expected)) await sleep(10)
  }
  await waitForOutput('echo "$FOO $BAR" $(stty size)\n', 'a b c 30 100\r\n')
  assert.equal((await terminal.resize(70, 20)).cols, 70)
  await waitForOutput('stty size\n', '20 70\r\n')
  await assert.rejects(terminal.resize(1001, 20), { statusCode: 400 })
  await terminal.sendInput('exit 4\n')
  assert.equal((await terminal.wait()).exitCode, 4)
  await assert.rejects(sandbox.process.connectPty('first', { onData() {} }), /Failed to connect/)

  const killed = await connectTerminal('second')
  await killed.kill()
  assert.equal((await killed.wait()).exitCode, 137)
})

await runStep('files', async () => {
  const bytes = Buffer.from(Array.from({ length: 256 }, (_, i) => i))
  const path = 'new/a b+c&d#%é文.txt'
  await sandbox.fs.uploadFile(bytes, path)
  assert.deepEqual(await sandbox.fs.downloadFile(path), bytes)
  // The route that the driver reads is in the SDK's generated client only.
  const raw = await sandbox.fs.apiClient.downloadFile(path, { responseType: 'arraybuffer' })
  assert.deepEqual(Buffer.from(raw.data), bytes)
  await assert.rejects(sandbox.fs.downloadFile('nope'), isNotFound)
  await assert.rejects(sandbox.fs.apiClient.downloadFile('new'), { statusCode: 400 })
})

await runStep('preview and idle timeout', async () => {
  assert.match((await sandbox.getSignedPreviewUrl(3000, 3600)).url, /^https:\/\/3000-valid3600s\./)
  await sandbox.setAutostopInterval(7)
  assert.equal((await daytona.get(sandbox.id)).autoStopInterval, 7)
})

await runStep('TTL and auto-delete', async () => {
  await sandbox.setTtl(90)
  await sandbox.refreshData()
  assert.equal(Date.parse(sandbox.autoDestroyAt) - Date.parse(sandbox.updatedAt), 90 * 60_000)
  await sandbox.setAutoDeleteInterval(20)
  assert.equal((await daytona.get(sandbox.id)).autoDeleteInterval, 20)
  await sandbox.setAutoDeleteInterval(-1)
  assert.equal((await daytona.get(sandbox.id)).autoDeleteInterval, -1)
})

await runStep('network', async () => {
  const getPolicy = () => [sandbox.networkBlockAll, sandbox.networkAllowList, sandbox.domainAllowList]
  assert.deepEqual(getPolicy(), [true, undefined, undefined])
  await sandbox.updateNetworkSettings({ networkAllowList: '192.0.2.1/32' })
  assert.deepEqual(getPolicy(), [false, '192.0.2.1/32', undefined])
  await sandbox.updateNetworkSettings({ networkBlockAll: false, domainAllowList: '*.example.com' })
  assert.deepEqual(getPolicy(), [false, undefined, '*.example.com'])
  await assert.rejects(sandbox.updateNetworkSettings({ domainAllowList: 'example.com:443' }), { statusCode: 400 })
})

await runStep('recover', async () => {
  const failed = await daytona.get(process.argv[2])
  assert.deepEqual([failed.state, failed.recoverable], ['error', true])
  // The fake emulates a runner that recovers asynchronously, which Sandbox.recover does not wait for.
  await failed.sandboxApi.recoverSandbox(failed.id)
  for (let i = 0; i < 5 && failed.state !== 'started'; i++) await failed.refreshData()
  assert.equal(failed.state, 'started')
  await failed.delete(60, true)
})

await runStep('stop and start', async () => {
  await runCommand('echo kept >kept')
  await sandbox.stop()
  assert.equal(sandbox.state, 'stopped')
  await assert.rejects(runCommand('true'), { statusCode: 400 })
  await sandbox.start()
  assert.equal(await runCommand('cat kept'), 'kept\n')
})

const others = []

await runStep('image', async () => {
  others.push(await daytona.create({ image: 'python:3.12-slim', resources: { cpu: 2, memory: 3 } }))
  assert.deepEqual([others[0].state, others[0].cpu, others[0].memory], ['started', 2, 3])
})

await runStep('snapshot', async () => {
  mkdirSync('src')
  writeFileSync('src/a.txt', 'a\n')
  writeFileSync('app.txt', 'hello\n')
  writeFileSync('Dockerfile', 'FROM alpine:3.20\nCOPY app.txt /app/\nCOPY src /app/src\nENV Q="a b"\n')
  await assert.rejects(daytona.snapshot.get('built'), isNotFound)
  let log = ''
  const image = Image.fromDockerfile('Dockerfile')
  const built = await daytona.snapshot.create({ name: 'built', image }, { onLogs: (text) => (log += text) })
  assert.equal(built.state, 'active')
  assert.match(log, /COPY app\.txt/)
  await assert.rejects(daytona.snapshot.create({ name: 'built', image }), { statusCode: 409 })
  others.push(await daytona.create({ snapshot: 'built' }))
  assert.equal((await others[1].process.executeCommand('echo "$Q"')).result, 'a b\n')
  const page = await daytona.snapshot.list({ page: 2, limit: 3 })
  assert.deepEqual([page.items.map((item) => item.name), page.totalPages], [['built'], 2])
  await daytona.snapshot.delete(built)
  assert.equal((await daytona.snapshot.get('built')).state, 'removing')
})

await runStep('failed and inactive snapshots', async () => {
  const image = Image.base('alpine:3.20').dockerfileCommands(['FROM scratch'])
  await assert.rejects(daytona.snapshot.create({ name: 'broken', image }), /multi-stage/)
  assert.equal((await daytona.snapshot.activate(await daytona.snapshot.get('unused'))).state, 'pending')
})

await runStep('list and delete', async () => {
  const all = [sandbox, ...others]
  const listed = []
  for await (const item of daytona.list({ limit: 1 })) listed.push(item.id)
  assert.deepEqual(listed, all.map((item) => item.id))
  const labeled = []
  for await (const item of daytona.list({ labels: { team: 'a&b' } })) labeled.push(item.id)
  assert.deepEqual(labeled, [sandbox.id])
  for (const item of all) await item.delete(60, true)
  await assert.rejects(daytona.get(sandbox.id), isNotFound)
})
