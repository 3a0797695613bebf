package guest

import (
	"maps"
	"slices"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// A request is a line under construction. Its keys keep the Python SDK's order.
type request []byte

func newRequest(dst []byte, action string) request {
	return wire.AppendString(append(dst, `{"action":`...), action)
}

func (r request) finish() []byte { return append(r, "}\n"...) }

func (r request) addKey(name string) request {
	return append(append(append(r, `,"`...), name...), `":`...)
}

// addString adds a string, unless it is empty.
func (r request) addString(name, value string) request {
	if value == "" {
		return r
	}
	return wire.AppendString(r.addKey(name), value)
}

// addInt adds an integer, unless it is zero.
func (r request) addInt(name string, value int64) request {
	if value == 0 {
		return r
	}
	return strconv.AppendInt(r.addKey(name), value, 10)
}

func (r request) addFlag(name string, value bool) request {
	return strconv.AppendBool(r.addKey(name), value)
}

func (r request) addArgs(argv []string) request {
	r = r.addKey("args")
	separator := byte('[')
	for _, arg := range argv {
		r, separator = wire.AppendString(append(r, separator), arg), ','
	}
	return append(r, ']')
}

// addEnv adds the variables, unless there are none.
func (r request) addEnv(variables map[string]string) request {
	if len(variables) == 0 {
		return r
	}
	r = r.addKey("env")
	separator := byte('{')
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		r = wire.AppendString(append(r, separator), name)
		r, separator = wire.AppendString(append(r, ':'), variables[name]), ','
	}
	return append(r, '}')
}

// addTimeout adds cmd's timeout. The RFB agent ignores a fraction of a second.
func (r request) addTimeout(cmd driver.Command) request {
	if cmd.Timeout == 0 {
		return r
	}
	return r.addInt("timeout", driver.CeilSeconds(cmd.Timeout))
}

func checkLength(line []byte) error {
	if len(line) > wire.MaxLine {
		return driver.NewValidationError("the request is %d bytes, which exceeds the guest's limit of 1 MiB per line; pass large data as a file or as Stdin", len(line))
	}
	return nil
}
