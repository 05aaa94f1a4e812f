package subnet

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quorate/quorate/reconciler/internal/protofield"
)

var errWire = errors.New("the value is damaged protobuf")

// message is a protobuf message as a list of fields. The fields that Quorate does not change keep their bytes and their order.
type message []protofield.Field

func parseMessage(data []byte) (m message, err error) {
	if !protofield.Each(data, func(f protofield.Field) { m = append(m, f) }) {
		return nil, errWire
	}
	return m, nil
}

func (m message) encode() []byte {
	var data []byte
	for _, f := range m {
		data = append(data, f.Encoded...)
	}
	return data
}

// last returns a field's last occurrence, which is the one that counts in protobuf, or a zero field.
func (m message) last(number protowire.Number) protofield.Field {
	for _, f := range slices.Backward(m) {
		if f.Number == number {
			return f
		}
	}
	return protofield.Field{}
}

func (m message) text(number protowire.Number) string { return string(m.last(number).Bytes) }

func (m message) all(number protowire.Number) [][]byte {
	var payloads [][]byte
	for _, f := range m {
		if f.Number == number {
			payloads = append(payloads, f.Bytes)
		}
	}
	return payloads
}

// child parses a nested message. Protobuf merges one that occurs more than once.
func (m message) child(number protowire.Number) (message, error) {
	if slices.ContainsFunc(m, func(f protofield.Field) bool { return f.Number == number && f.Type != protowire.BytesType }) {
		return nil, errWire
	}
	return parseMessage(slices.Concat(m.all(number)...))
}

func (m message) without(numbers ...protowire.Number) message {
	return slices.DeleteFunc(slices.Clone(m), func(f protofield.Field) bool { return slices.Contains(numbers, f.Number) })
}

// with sets a length-delimited field, in the place that its number gives it.
func (m message) with(number protowire.Number, payload []byte) message {
	encoded := protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), payload)
	m = m.without(number)
	i := slices.IndexFunc(m, func(f protofield.Field) bool { return f.Number > number })
	if i < 0 {
		i = len(m)
	}
	return slices.Insert(m, i, protofield.Field{Number: number, Type: protowire.BytesType, Encoded: encoded, Bytes: payload})
}

func (m message) withText(number protowire.Number, text string) message {
	return m.with(number, []byte(text))
}

func appendVarintField(data []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, number, protowire.VarintType), value)
}
