// Drives sbx mcp with the official client. Usage: client.mjs MODE PROGRAM ARGUMENT...
import assert from 'node:assert/strict'
import { Client } from '@modelcontextprotocol/client'
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio'
import calls from './calls.json' with { type: 'json' }

async function checkCalls(client) {
  const { tools } = await client.listTools()
  assert.deepEqual(new Set(tools.map((tool) => tool.name)), new Set(calls.map((call) => call.name)))
  for (const { expected, isError = false, ...call } of calls) {
    const result = await client.callTool(call)
    assert.ok(result.content[0].text.includes(expected) && result.isError === isError, JSON.stringify([call, result]))
  }
  await assert.rejects(client.callTool({ name: 'none' }), { code: -32602 })
  await assert.rejects(client.callTool({ name: 'write_file', arguments: { path: 'a', content: 'x'.repeat(17 << 20) } }), { code: -32600 })
}

async function checkProgressAndCancellation(client) {
  const controller = new AbortController()
  const slow = { name: 'run_shell', arguments: { script: 'sleep 1000', timeout_seconds: 1000 } }
  await assert.rejects(client.callTool(slow, { signal: controller.signal, onprogress: () => controller.abort() }))
  assert.ok(controller.signal.aborted)
  // The session is free only if the server has killed the first script.
  assert.equal((await client.callTool({ name: 'run_shell', arguments: { script: 'true' } })).isError, false)
}

const [mode, command, ...args] = process.argv.slice(2)
const client = new Client({ name: 'interop', version: '1' }, { versionNegotiation: { mode } })
const protocolErrors = []
client.onerror = (error) => protocolErrors.push(error)
await client.connect(new StdioClientTransport({ command, args, env: process.env }))
try {
  assert.equal(client.getServerVersion().name, 'sbx')
  await checkCalls(client)
  await checkProgressAndCancellation(client)
  assert.deepEqual(protocolErrors, [])
  console.log(client.getNegotiatedProtocolVersion())
} finally {
  await client.close()
}
