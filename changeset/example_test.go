package changeset_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

// Format the current directory in a sandbox, and bring the result back.
func Example() {
	var sb *rfb.Sandbox // from CreateSandbox
	ctx, opts := context.Background(), &rfb.DirOptions{GitIgnore: true}
	baseline, err := changeset.RecordBaseline(".", opts)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := sb.UploadDir(ctx, ".", ".", opts); err != nil {
		log.Fatal(err)
	}
	if err := sb.Command(ctx, "gofmt", "-w", ".").Run(); err != nil {
		log.Fatal(err)
	}
	changes, err := baseline.GetChanges(ctx, sb, ".")
	if err != nil {
		log.Fatal(err)
	}
	defer changes.Close()
	err = changes.ApplyTo(".")
	if conflict, ok := errors.AsType[*changeset.ConflictError](err); ok {
		fmt.Fprintln(os.Stderr, "edited here meanwhile:", conflict.Paths)
		err = changes.WritePatch(os.Stdout)
	}
	if err != nil {
		log.Print(err)
	}
}
