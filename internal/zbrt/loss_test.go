package zbrt

import (
	"slices"
	"testing"
)

func TestHealthRequesterSendsOneRequestPerAck(t *testing.T) {
	var outputs []byte
	for range OutputQueueLength {
		outputs = AppendFrame(outputs, KindOutput, vectorID, Output{Data: []byte("ZBRT")}.Append)
	}
	ack := AppendFrame(nil, KindHealthAck, GetHealthID(vectorID), Health{Healthy: true}.Append)
	for _, chunkSize := range []int{1, HeaderSize, 100} {
		requester, requestCount := healthRequester{executeID: vectorID}, 0
		for chunk := range slices.Chunk(slices.Concat(outputs, ack, outputs), chunkSize) {
			if requester.observe(chunk) != nil {
				requestCount++
			}
		}
		if requestCount != 2 {
			t.Errorf("chunks of %d: got %d requests, expected 2", chunkSize, requestCount)
		}
	}
}
