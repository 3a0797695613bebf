// Drives the fake E2B with the official SDK. The argument names a scenario.
import assert from 'node:assert/strict'
import { mkdirSync, writeFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox, Template } from 'e2b'

// With either URL missing, the SDK would call the hosted service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1')
}

async function checkCommands(sandbox) {
  const hello = await sandbox.commands.run('echo $GIVEN $EXTRA $PWD', { envs: { EXTRA: 'two' }, cwd: '/' })
  assert.deepEqual([hello.stdout, hello.exitCode], ['one two /\n', 0])
  await assert.rejects(sandbox.commands.run('echo out; echo err >&2; exit 3'),
    { name: 'CommandExitError', exitCode: 3, stdout: 'out\n', stderr: 'err\n' })
  await assert.rejects(sandbox.commands.run('kill -9 $$'), { exitCode: -1 })
  await assert.rejects(sandbox.commands.run('true', { cwd: '/nope' }), /does not exist/)
  await assert.rejects(sandbox.commands.run('true', { user: 'ghost' }), /invalid username/)
  await assert.rejects(sandbox.commands.run('sleep 60', { timeoutMs: 300 }), { name: 'TimeoutError' })
}

async function checkBackground(sandbox) {
  const job = await sandbox.commands.run('until [ -e go ]; do sleep 0.05; done; echo late; exit 7', { background: true })
  await job.disconnect()
  assert.ok((await sandbox.commands.list()).some((p) => p.pid === job.pid))
  const again = await sandbox.commands.connect(job.pid)
  await sandbox.files.write('go', '')
  await assert.rejects(again.wait(), { exitCode: 7, stdout: 'late\n' })

  const sleeper = await sandbox.commands.run('exec sleep 60', { background: true })
  assert.equal(await sandbox.commands.kill(sleeper.pid), true)
  await assert.rejects(sleeper.wait(), { exitCode: -1 })
  assert.equal(await sandbox.commands.kill(sleeper.pid), false)
}

async function checkStdin(sandbox) {
  const reader = await sandbox.commands.run('od -An -tx1', { background: true, stdin: true })
  await sandbox.commands.sendStdin(reader.pid, Uint8Array.of(0, 0xff))
  await sandbox.commands.sendStdin(reader.pid, 'é')
  await sandbox.commands.closeStdin(reader.pid)
  assert.equal((await reader.wait()).stdout, ' 00 ff c3 a9\n')
  await assert.rejects(sandbox.commands.sendStdin(reader.pid, 'late'), /not found/)
}

async function checkTerminal(sandbox) {
  let output = ''
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: (data) => (output += Buffer.from(data)) })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size\n'))
  while (!output.includes('30 100\r\n')) await sleep(10)
  await assert.rejects(sandbox.commands.closeStdin(terminal.pid), /PTY/)
  await sandbox.pty.resize(terminal.pid, { cols: 70, rows: 20 })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit 4\n'))
  await assert.rejects(terminal.wait(), { exitCode: 4 })
  assert.match(output, /20 70\r\n/)
}

async function checkFiles(sandbox) {
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i)
  const name = 'new dir/a b+c&d#%é文.txt'
  await sandbox.files.write(name, bytes.buffer)
  assert.deepEqual(await sandbox.files.read(name, { format: 'bytes' }), bytes)
  await assert.rejects(sandbox.files.read('nope'), /does not exist/)
  await assert.rejects(sandbox.files.write('new dir', 'x'), /is a directory/)
  assert.deepEqual([await sandbox.files.makeDir('d/e'), await sandbox.files.makeDir('d/e')], [true, false])
  await sandbox.files.remove('d')
  await sandbox.commands.run('test ! -e d')
}

async function checkLifecycle(sandbox) {
  const id = sandbox.sandboxId
  assert.equal(sandbox.getHost(3000), `3000-${id}.sandbox.invalid`)
  const { endAt, metadata } = await Sandbox.getInfo(id)
  assert.deepEqual(metadata, { app: 'test' })
  await Sandbox.connect(id, { timeoutMs: 1000 })
  assert.deepEqual((await Sandbox.getInfo(id)).endAt, endAt)

  assert.deepEqual([await sandbox.pause(), await sandbox.pause()], [true, false])
  assert.equal((await Sandbox.getInfo(id)).state, 'paused')
  assert.equal(await sandbox.isRunning(), false)
  const resumed = await Sandbox.connect(id)
  assert.equal(await resumed.files.read('go'), '')

  const other = await Sandbox.create()
  const pages = []
  for (const list = Sandbox.list({ limit: 1 }); list.hasNext;) {
    pages.push((await list.nextItems()).map((s) => s.sandboxId))
  }
  assert.deepEqual(pages, [[other.sandboxId], [id]])
  const tagged = await Sandbox.list({ query: { metadata: { app: 'test' } } }).nextItems()
  assert.deepEqual(tagged.map((s) => s.sandboxId), [id])

  assert.deepEqual([await other.kill(), await Sandbox.kill(id), await Sandbox.kill(id)], [true, true, false])
  await assert.rejects(sandbox.commands.run('true'), { name: 'SandboxNotRunningError' })
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), { name: 'AuthenticationError' })
}

async function checkTimeoutAndRetention() {
  const sandbox = await Sandbox.create({
    cpuCount: 4, memoryMB: 1024, lifecycle: { onTimeout: 'pause', pausedRetentionMs: 3_600_000 },
  })
  await sandbox.setTimeout(48 * 3_600_000)
  let info = await sandbox.getInfo()
  assert.equal(Math.round((info.endAt - info.startedAt) / 3_600_000), 24)
  assert.deepEqual([info.cpuCount, info.memoryMB, info.lifecycle.onTimeout, info.lifecycle.pausedRetentionMs], [4, 1024, 'pause', 3_600_000])
  assert.equal((await sandbox.getMetrics()).length, 1)

  await sandbox.setTimeout(1000)
  await sleep(1100)
  info = await sandbox.getInfo()
  assert.deepEqual([info.state, info.pausedExpiresAt - info.endAt], ['paused', 3_600_000])
  await sandbox.setPausedRetention(null)
  assert.ok(!(await sandbox.getInfo()).pausedExpiresAt)
  await sandbox.kill()
}

async function checkNetwork() {
  const network = { allowOut: ['example.invalid'], denyOut: ['0.0.0.0/0'], dnsServers: [], allowPublicTraffic: false }
  const sandbox = await Sandbox.create({ network })
  assert.ok(sandbox.trafficAccessToken)
  assert.partialDeepStrictEqual((await sandbox.getInfo()).network, network)
  await assert.rejects(sandbox.updateNetwork({ allowOut: ['example.invalid'] }), /ALL_TRAFFIC/)
  await sandbox.updateNetwork({ allowInternetAccess: true })
  assert.equal((await sandbox.getInfo()).network.denyOut, undefined)
  await sandbox.kill()
}

async function checkForksAndSnapshots() {
  const options = { envs: { A: '1' }, metadata: { 'a&b': 'c=d e%' }, idempotencyKey: 'key-1' }
  const parent = await Sandbox.create(options)
  assert.equal((await Sandbox.create(options)).sandboxId, parent.sandboxId)
  await parent.files.write('file', 'content')
  const forks = await parent.fork({ count: 2, timeoutMs: 60_000 })
  assert.equal((await Sandbox.list({ query: { metadata: options.metadata } }).nextItems()).length, 3)

  const { snapshotId } = await parent.createSnapshot({ name: 'saved' })
  assert.deepEqual((await Sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId])
  const restored = await Sandbox.create(snapshotId)
  await assert.rejects(Sandbox.deleteSnapshot(snapshotId), /sandboxes using it/)
  for (const sandbox of [...forks, restored, parent]) {
    assert.equal((await sandbox.commands.run('echo $A; cat file')).stdout, '1\ncontent')
    await sandbox.kill()
  }
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
}

async function checkBuilds() {
  assert.equal(await Template.exists('from-image'), false)
  await Template.build(Template().fromImage('python:3.12-slim'), 'from-image')
  assert.equal(await Template.exists('from-image:default'), true)

  mkdirSync('src')
  writeFileSync('app.py', 'print(1)\n')
  writeFileSync('src/a.txt', 'a\n')
  const dockerfile = 'FROM debian:12\nENV A=1\nCOPY app.py .\nCOPY src /app/src\nRUN echo built\n'
  const logs = []
  await Template.build(Template({ fileContextPath: process.cwd() }).fromDockerfile(dockerfile), 'from-file',
    { onBuildLogs: (entry) => logs.push(entry.message) })
  assert.equal(logs.filter((line) => line.endsWith('RUN echo built')).length, 1)
  await (await Sandbox.create('from-file')).kill()
}

const scenarios = {
  async useSandbox() {
    const sandbox = await Sandbox.create({ envs: { GIVEN: 'one' }, metadata: { app: 'test' }, timeoutMs: 600_000 })
    for (const check of [
      checkCommands, checkBackground, checkStdin, checkTerminal, checkFiles, checkLifecycle,
      checkTimeoutAndRetention, checkNetwork, checkForksAndSnapshots, checkBuilds,
    ]) {
      await check(sandbox)
      console.log('ok', check.name)
    }
  },

  async failBuild() {
    await assert.rejects(Template.build(Template().fromImage('debian:12'), 'broken'), { name: 'BuildError' })
    assert.deepEqual([await Template.exists('broken'), await Template.exists('broken:default')], [true, false])
    await assert.rejects(Sandbox.create('broken'), /tag 'default' does not exist/)
    console.log('ok failBuild')
  },
}

await scenarios[process.argv[2]]()
