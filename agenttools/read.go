package agenttools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
)

const (
	defaultLineCount = 2000
	maxLineSize      = 2000
	byteOrderMark    = "\uFEFF"
)

type readInput struct {
	Path      string `json:"path" help:"The file. A relative path starts at the workspace, not at a session's directory."`
	StartLine int    `json:"start_line,omitzero" help:"The first line to return, from 1. Default: 1."`
	LineCount int    `json:"line_count,omitzero" help:"The most lines to return. Default: 2000."`
}

func (s *toolSet) newReadTool() Tool {
	const description = "Read a text file. Each line is prefixed with its number and a tab, which are not part of the file. " +
		"If more lines follow, the result says which start_line continues."
	return NewTool("read_file", description, func(ctx context.Context, in readInput) (Result, error) {
		name, err := s.resolvePath(in.Path)
		if err != nil {
			return Result{}, err
		}
		if in.StartLine < 0 || in.LineCount < 0 {
			return Result{}, newInputError("start_line is %d and line_count is %d, expected both >= 1", in.StartLine, in.LineCount)
		}
		page := &pageWriter{startLine: max(in.StartLine, 1), maxLineCount: cmp.Or(in.LineCount, defaultLineCount), maxSize: s.MaxOutput, lineNumber: 1}
		_, err = s.sandbox.Download(ctx, name, page)
		if err != nil && ctx.Err() != nil { // the download may still be writing to page
			return Result{}, err
		}
		if err == nil && page.lineSize > 0 {
			page.endLine()
		}
		switch text := page.text.String(); {
		case page.err == errPageFull:
			return Result{Text: appendNote(text, "more lines follow; continue with start_line %d", page.lineNumber)}, nil
		case page.err != nil || err != nil:
			return Result{}, cmp.Or(page.err, explainFileError(in.Path, err))
		case page.lineNumber == 1:
			return Result{Text: "[the file is empty]"}, nil
		case text == "":
			return Result{}, newInputError("start_line is %d, but the file ends at line %d", in.StartLine, page.lineNumber-1)
		default:
			return Result{Text: text}, nil
		}
	})
}

var (
	errPageFull = errors.New("the page is full")
	errNotText  = newInputError("the file contains a NUL byte, so it is binary or UTF-16; use run_shell, with a program such as od or iconv")
)

// A pageWriter numbers a range of lines, in constant memory. It fails once the range is complete, which ends the download.
type pageWriter struct {
	startLine, maxLineCount, maxSize int

	text       strings.Builder
	lineNumber int
	line       []byte // the start of the current line
	lineSize   int
	err        error
}

func (p *pageWriter) Write(data []byte) (int, error) {
	if p.err == nil && bytes.IndexByte(data, 0) >= 0 {
		p.err = errNotText
	}
	for rest := data; p.err == nil && len(rest) > 0; {
		if p.lineNumber-p.startLine >= p.maxLineCount {
			p.err = errPageFull
			break
		}
		var chunk []byte
		var endsLine bool
		chunk, rest, endsLine = bytes.Cut(rest, []byte("\n"))
		if p.lineSize += len(chunk); p.lineNumber >= p.startLine {
			p.line = append(p.line, chunk[:min(len(chunk), min(maxLineSize, p.maxSize/2)-len(p.line))]...)
		}
		if endsLine {
			p.endLine()
		}
	}
	if p.err != nil {
		return 0, p.err
	}
	return len(data), nil
}

func (p *pageWriter) endLine() {
	if p.lineNumber >= p.startLine {
		line := strings.TrimSuffix(string(p.line), "\r")
		if p.lineSize > len(p.line) {
			line = trimPartialRune(line)
			line += fmt.Sprintf("[%d bytes omitted]", p.lineSize-len(line))
		}
		if p.lineNumber == 1 {
			line = strings.TrimPrefix(line, byteOrderMark)
		}
		if line = fmt.Sprintf("%d\t%s\n", p.lineNumber, line); p.text.Len()+len(line) > p.maxSize {
			p.err = errPageFull
			return
		}
		p.text.WriteString(line)
	}
	p.lineNumber, p.line, p.lineSize = p.lineNumber+1, p.line[:0], 0
}
