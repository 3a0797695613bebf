package sbx

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rfb/rfb/internal/sbx/terminal"
)

const (
	progressDelay    = 500 * time.Millisecond // a quick transfer shows nothing
	progressInterval = 100 * time.Millisecond
	barWidth         = 20
)

// A progress counts the bytes of a transfer, as a Writer.
type progress struct {
	verb        string
	done, total atomic.Int64 // total is zero while unknown
}

func (p *progress) setBytes(done, total int64) {
	p.done.Store(done)
	p.total.Store(total)
}

func (p *progress) Write(data []byte) (int, error) {
	p.done.Add(int64(len(data)))
	return len(data), nil
}

// runWithProgress runs a transfer, and displays its progress if stderr is a terminal.
func runWithProgress(verb string, transfer func(*progress) error) error {
	p := &progress{verb: verb}
	if terminal.IsTerminal(os.Stderr) {
		defer p.startRendering(os.Stderr)()
	}
	return transfer(p)
}

// startRendering redraws one line of screen until erase is called. It needs no escape codes.
func (p *progress) startRendering(screen io.Writer) (erase func()) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		start, width := time.Now(), 0
		for wait := progressDelay; ; wait = progressInterval {
			select {
			case <-time.After(wait):
				line := p.formatLine(time.Since(start))
				width = max(width, len(line))
				fmt.Fprintf(screen, "\r%-*s", width, line)
			case <-stop:
				if width > 0 {
					fmt.Fprintf(screen, "\r%*s\r", width+len("^C"), "")
				}
				return
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}

func (p *progress) formatLine(elapsed time.Duration) string {
	done, total := p.done.Load(), p.total.Load()
	rate := formatByteSize(float64(done)/elapsed.Seconds()) + "/s"
	if total <= 0 {
		return fmt.Sprintf("%s  %s  %s", p.verb, formatByteSize(float64(done)), rate)
	}
	fraction := min(1, float64(done)/float64(total))
	bar := strings.Repeat("#", int(fraction*barWidth))
	return fmt.Sprintf("%s [%-*s] %3d%% of %s  %s", p.verb, barWidth, bar, int(fraction*100), formatByteSize(float64(total)), rate)
}

func formatByteSize(size float64) string {
	text := fmt.Sprintf("%.0f B", size)
	for _, unit := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size /= 1024
			text = fmt.Sprintf("%.1f %s", size, unit)
		}
	}
	return text
}
