package zbrt

import (
	"bytes"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

type payload interface {
	Append([]byte) []byte
	Decode([]byte) error
}

func newZeroPayload(p payload) payload {
	return reflect.New(reflect.TypeOf(p).Elem()).Interface().(payload)
}

var (
	vectorID       = ID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	decodedVectors = map[string]struct {
		kind    Kind
		payload payload
	}{
		"hello":         {KindHello, &Hello{"sdk-test", []string{"execute", "stream"}}},
		"helloack":      {KindHelloAck, &Hello{"rfb-zeroboot-guest", hello.Capabilities}},
		"execute":       {KindExecute, &Execute{[]string{"echo", "hi"}, "/workspace", []byte("abc"), 1500}},
		"output":        {KindOutput, &Output{true, []byte("err line\n")}},
		"exit":          {KindExit, &Exit{}},
		"cancel":        {KindCancel, &Cancel{Reason: "user"}},
		"cancel_legacy": {KindCancel, &Cancel{Reason: "user", Legacy: true}},
		"error":         {KindError, &Failure{1, "argv is empty"}},
		"eval":          {KindExecute, &Execute{[]string{"eval", "1+1"}, "/workspace", []byte{}, 5000}},
		"eval_default":  {KindExecute, &Execute{[]string{"eval", "print(40+2)"}, "", []byte{}, 0}},
	}
)

func loadVectors(t testing.TB) map[string][]byte {
	text, err := os.ReadFile("../../testdata/zbrt_vectors.txt")
	frames := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); err == nil && len(fields) > 0 && fields[0] != "#" {
			frames[fields[0]], err = hex.DecodeString(strings.Join(fields[1:], ""))
		}
	}
	if err != nil || len(frames) != len(decodedVectors) {
		t.Fatalf("read %d vectors: %v", len(frames), err)
	}
	return frames
}

func readFrameFromBytes(data []byte) (Frame, error) {
	return ReadFrame(wire.NewReader(bytes.NewReader(data)))
}

func isDecodeError(err error) bool {
	return err != nil && driver.ClassifyError(err).Class == driver.ClassDecode
}

func TestGoldenVectors(t *testing.T) {
	for name, golden := range loadVectors(t) {
		expected := decodedVectors[name]
		if got := AppendFrame(nil, expected.kind, vectorID, expected.payload.Append); !bytes.Equal(got, golden) {
			t.Errorf("%s encodes as %x, expected %x", name, got, golden)
		}
		frame, err := ReadFrame(wire.NewReader(iotest.OneByteReader(bytes.NewReader(golden))))
		got := newZeroPayload(expected.payload)
		if err == nil {
			err = got.Decode(frame.Payload)
		}
		if err != nil || frame.Kind != expected.kind || frame.ID != vectorID || !reflect.DeepEqual(got, expected.payload) {
			t.Errorf("%s decodes as %+v with %+v, %v", name, frame, got, err)
		}
	}
}

func TestReadFrameRejectsInvalidHeaders(t *testing.T) {
	for _, invalid := range []struct {
		offset   int
		value    byte
		expected string
	}{{0, 'X', "magic"}, {4, 2, "version"}, {5, 0, "kind"}, {5, 14, "kind"}, {6, 1, "flags"}, {7, 1, "flags"}, {24, 1, "16 MiB"}} {
		frame := loadVectors(t)["exit"]
		frame[invalid.offset] = invalid.value
		if _, err := readFrameFromBytes(frame); !isDecodeError(err) || !strings.Contains(err.Error(), invalid.expected) {
			t.Errorf("byte %d = %d: got %v, expected a decoding error about %s", invalid.offset, invalid.value, err, invalid.expected)
		}
	}
}

func TestFrameLimits(t *testing.T) {
	if _, err := readFrameFromBytes(nil); err != io.EOF {
		t.Errorf("no bytes: got %v, expected io.EOF", err)
	}
	golden := loadVectors(t)["execute"]
	for length := 1; length < len(golden); length++ {
		if _, err := readFrameFromBytes(golden[:length]); !isDecodeError(err) {
			t.Errorf("first %d bytes: got %v, expected a decoding error", length, err)
		}
	}
	if frame, err := readFrameFromBytes(Frame{Kind: KindResult, Payload: make([]byte, maxPayload)}.Append(nil)); err != nil || len(frame.Payload) != maxPayload {
		t.Errorf("a frame of exactly 16 MiB: %v", err)
	}
}

func newRandomPayloads(r *rand.Rand) []payload {
	text := func() string { return string([]rune("aé文😀\x00 ")[:r.IntN(7)]) }
	data := func() []byte { return bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(9)) }
	list := func() (items []string) {
		for range r.IntN(4) {
			items = append(items, text())
		}
		return items
	}
	return []payload{
		&Hello{text(), list()}, &Execute{list(), text(), data(), r.Uint32()}, &Output{r.IntN(2) == 0, data()},
		&Exit{int32(r.Uint32()), r.Uint32N(3)}, &Cancel{Reason: text(), Target: &ID{byte(r.Uint32())}},
		&Fs{byte(r.Uint32()), text(), data()}, &Health{r.IntN(2) == 0, text()}, &Failure{r.Uint32(), text()},
	}
}

func TestPayloadsRoundTripAndRejectWrongLength(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		for _, expected := range newRandomPayloads(r) {
			encoded, got := expected.Append(nil), newZeroPayload(expected)
			if err := got.Decode(encoded); err != nil || !reflect.DeepEqual(got, expected) {
				t.Fatalf("%+v was decoded as %+v, %v", expected, got, err)
			}
			if !isDecodeError(got.Decode(append(encoded, 0))) {
				t.Fatalf("%+v: a trailing byte was accepted", expected)
			}
			for length := range encoded {
				err := got.Decode(encoded[:length])
				if cancel, ok := got.(*Cancel); !isDecodeError(err) && !(ok && cancel.Legacy) {
					t.Fatalf("%+v: its first %d bytes were accepted", expected, length)
				}
			}
		}
	}
	if !isDecodeError(new(Failure).Decode(Failure{Message: "\xff"}.Append(nil))) || !isDecodeError(new(Output).Decode([]byte{2, 0, 0, 0, 0})) {
		t.Error("text that is not UTF-8, or a third stream, was accepted")
	}
}

func FuzzFrame(f *testing.F) {
	for _, golden := range loadVectors(f) {
		f.Add(golden)
	}
	kinds := newRandomPayloads(rand.New(rand.NewPCG(0, 0)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if frame, err := readFrameFromBytes(data); err == nil && !bytes.HasPrefix(data, frame.Append(nil)) {
			t.Fatalf("%+v does not encode to its input", frame)
		}
		for _, kind := range kinds {
			first, second := newZeroPayload(kind), newZeroPayload(kind)
			if first.Decode(data[min(len(data), HeaderSize):]) == nil && (second.Decode(first.Append(nil)) != nil || !reflect.DeepEqual(first, second)) {
				t.Fatalf("%+v was decoded as %+v", first, second)
			}
		}
	})
}
