// Branch saves a prepared sandbox, tries three variants from that point in
// parallel, and continues in the one with the best result.
package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/examples/internal/demo"
	"github.com/rfb/rfb/rfbtest"
)

// Each variant compresses the same data; the smallest result wins.
var variants = []string{"cat", "gzip -1", "gzip -9"}

func main() { demo.Main(tryVariants, rfbtest.RFBAgent) }

func tryVariants(ctx context.Context, client *rfb.RfbClient, tag string) error {
	snapshot, err := createSnapshot(ctx, client, tag)
	if err != nil {
		return err
	}
	defer client.DeleteSnapshot(ctx, snapshot.Tag, nil)

	attempts, err := client.CreateSandboxes(ctx, snapshot.Tag, len(variants), nil)
	if err != nil {
		return err
	}
	defer attempts.Delete(ctx)
	sizes := make([]int64, len(variants))
	err = attempts.Each(ctx, func(ctx context.Context, i int, sb *rfb.Sandbox) (err error) {
		sizes[i], err = runVariant(ctx, sb, variants[i])
		return err
	})
	if err != nil {
		return err
	}
	for i, size := range sizes {
		fmt.Printf("%-8s %7d bytes\n", variants[i], size)
	}

	best := slices.Index(sizes, slices.Min(sizes))
	if err := slices.Concat(attempts[:best], attempts[best+1:]).Delete(ctx); err != nil {
		return err
	}
	packed, err := attempts[best].ReadFile(ctx, "packed")
	if err != nil {
		return err
	}
	fmt.Printf("kept %q in %s, and fetched its %d bytes\n", variants[best], attempts[best], len(packed))
	return nil
}

// createSnapshot does the work that all variants share, and saves the result.
func createSnapshot(ctx context.Context, client *rfb.RfbClient, tag string) (*rfb.Snapshot, error) {
	sb, err := client.CreateSandbox(ctx, tag, nil)
	if err != nil {
		return nil, err
	}
	defer sb.Delete(ctx)
	var data strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&data, "row %d of the report has the value %d\n", i, i*i%97)
	}
	if err := sb.WriteFile(ctx, "data", []byte(data.String()), nil); err != nil {
		return nil, err
	}
	return sb.Branch(ctx, nil)
}

func runVariant(ctx context.Context, sb *rfb.Sandbox, variant string) (size int64, err error) {
	if err := sb.Command(ctx, "sh", "-c", variant+" <data >packed").Run(); err != nil {
		return 0, err
	}
	info, err := sb.Stat(ctx, "packed")
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
