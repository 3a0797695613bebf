package main

import (
	"encoding/base64"
	"fmt"
	"path"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
)

// sdkScriptMarker occurs in the argv of every script of package shell.
const sdkScriptMarker = "rfb-begin"

// emulateScript returns the stdout of a script that the SDK runs before or after a
// transfer. It identifies the script by its arguments.
func emulateScript(argv []string) []byte {
	const firstArgIndex = 7
	var fields string
	var data []byte
	switch args := argv[min(firstArgIndex, len(argv)):]; {
	case len(args) == 0: // the check for utilities, or the query for the workspace
		data = []byte(driver.Workspace + "\n")
	case len(args) == 4 && args[3] == "base64": // read PATH OFFSET COUNT FILTER, only ever from offset 0
		size, _ := strconv.Atoi(path.Base(args[0]))
		count, _ := strconv.Atoi(args[2])
		data = repeatToSize(randomData, min(count, size))
		fields = fmt.Sprint(size, " 1 1") // the size, the block count and the inode
	case len(args) == 4: // create PATH ID MODE OWNER
		data = []byte(driver.Workspace + "/.rfb-" + args[1])
	}
	return fmt.Appendf(nil, "%s 3\n:data %s\n%s\nrfb-end 0\n", sdkScriptMarker, fields, base64.StdEncoding.EncodeToString(data))
}
