package forkd

import (
	"encoding/json"
	"fmt"

	"github.com/rfb/rfb/internal/wire"
)

// pythonEnvSource defines a function that evaluates code with more variables.
// Evaluations share the agent's process, so the last to end restores the environment.
const pythonEnvSource = `import os, sys, threading
state = vars(sys).setdefault("_rfb_env", {"lock": threading.Lock(), "count": 0, "saved": {}})
def evaluate(env, code, names):
    with state["lock"]:
        state["count"] += 1
        for name, value in env.items():
            state["saved"].setdefault(name, os.environ.get(name))
            os.environ[name] = value
    try:
        return eval(code, names)
    finally:
        with state["lock"]:
            state["count"] -= 1
            while state["saved"] and not state["count"]:
                name, value = state["saved"].popitem()
                os.environ.pop(name, None)
                if value is not None:
                    os.environ[name] = value
`

// addEvalEnv returns code changed to run with env, which the stock agent's eval ignores.
func addEvalEnv(language, code string, env map[string]string) string {
	if len(env) == 0 {
		return code
	}
	variables, _ := json.Marshal(env) // JSON strings are valid in both languages
	if language == "node" {           // a function body, in a worker that runs nothing but Eval
		return fmt.Sprintf("Object.assign(process.env, %s); %s", variables, code)
	}
	return fmt.Sprintf(`(lambda scope: (exec(%s, scope), scope["evaluate"](%s, %s, globals()))[1])({})`,
		wire.AppendString(nil, pythonEnvSource), variables, wire.AppendString(nil, code))
}
