package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"

	"github.com/rfb/rfb"
)

// A call uses the public API with default options, and checks the result.
type call func(context.Context, *rfb.Sandbox) error

func pingGuest(ctx context.Context, sb *rfb.Sandbox) error { return sb.Ping(ctx) }

func newExecCall(expected []byte, opts *rfb.ExecOptions, argv ...string) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		result, err := sb.Exec(ctx, argv, opts)
		if err != nil {
			return err
		}
		return expect(result.ExitCode, 0, expectBytes(result.Stdout, expected, nil))
	}
}

// newStreamCall expects size bytes of the repeated pattern, as newCommandCall does.
func newStreamCall(pattern []byte, size int, argv ...string) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		s, err := sb.Stream(ctx, argv, nil)
		if err != nil {
			return err
		}
		return drainStream(s, pattern, size, 0)
	}
}

func drainStream(s *rfb.GuestStream, pattern []byte, size, expectedCode int) error {
	defer s.Close()
	output, code := cycle{pattern: pattern}, -1
	for event, err := range s.Events() {
		if err == nil {
			_, err = output.Write(event.Data)
		}
		if err != nil {
			return err
		}
		if event.Kind == rfb.EventExit {
			code = event.Code
		}
	}
	return expect(code, expectedCode, expect(output.total, size, nil))
}

func newCommandCall(pattern []byte, size int, name string, args ...string) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		return expectRepeated(pattern, size, func(output io.Writer) error {
			cmd := sb.Command(ctx, name, args...)
			cmd.Stdout = output
			return cmd.Run()
		})
	}
}

func evalExpression(ctx context.Context, sb *rfb.Sandbox) error {
	guest, err := sb.Guest(ctx)
	if err != nil {
		return err
	}
	code := map[string]string{"shell": "printf 42", "python": "6*7"}[guest.EvalLanguage]
	result, err := sb.Eval(ctx, code, nil)
	if err != nil {
		return err
	}
	return expect(result.StdoutText(), "42", nil)
}

func sendInput(ctx context.Context, sb *rfb.Sandbox) error {
	s, err := sb.Stream(ctx, []string{"head", "-n", "1"}, nil)
	if err != nil {
		return err
	}
	if err := s.SendInput(string(greeting)); err != nil {
		s.Close()
		return err
	}
	return drainStream(s, greeting, len(greeting), 0)
}

func stopStream(ctx context.Context, sb *rfb.Sandbox) error {
	s, err := sb.Stream(ctx, []string{"sleep", "60"}, nil)
	if err != nil {
		return err
	}
	return errors.Join(s.Stop(), drainStream(s, greeting, 0, -1))
}

// The calls below transfer randomData. Each file's name is its size.

func newWriteCall(size int) call {
	name := strconv.Itoa(size)
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		written, err := sb.Write(ctx, name, randomData[:size], nil)
		return expect(written, size, err)
	}
}

func newReadCall(size int) call {
	name := strconv.Itoa(size)
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		file, err := sb.Read(ctx, name, nil)
		if err != nil {
			return err
		}
		return expectBytes(file.Data, randomData[:size], nil)
	}
}

func newWriteFileCall(size int) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		return sb.WriteFile(ctx, strconv.Itoa(size), randomData[:size], nil)
	}
}

func newReadFileCall(size int) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		data, err := sb.ReadFile(ctx, strconv.Itoa(size))
		return expectBytes(data, randomData[:size], err)
	}
}

func statFile(size int) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		info, err := fs.Stat(sb.FS(ctx, "."), strconv.Itoa(size))
		if err != nil {
			return err
		}
		return expect(info.Size(), int64(size), nil)
	}
}

func newUploadCall(size int) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		stored, err := sb.Upload(ctx, strconv.Itoa(size), newRepeatingReader(randomData, size), nil)
		return expect(stored, int64(size), err)
	}
}

func newDownloadCall(size int) call {
	return func(ctx context.Context, sb *rfb.Sandbox) error {
		return expectRepeated(randomData, size, func(file io.Writer) error {
			_, err := sb.Download(ctx, strconv.Itoa(size), file)
			return err
		})
	}
}
