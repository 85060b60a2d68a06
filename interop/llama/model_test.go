package llama

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
)

// What the model can write. Each is one token.
const (
	callText   = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 19, \"b\": 23}}\n</tool_call>"
	sumText    = "The sum is 42."
	sorryText  = "The tool failed."
	brokenText = "Not \xff UTF-8."
	endText    = "<|im_end|>"
)

// next is all that the model knows: the token that follows a token. After any other comes endText.
var next = [][2]string{{"<0x0A>", callText}, {"<0x3D>", sumText}, {"<0x21>", sorryText}, {"<0x3F>", brokenText}}

// template is ChatML with tool calls. The model sees only the prompt's last token, so the template
// picks that by what the server has given it as the last message.
const template = `
{%- if tools %}{{ '<|im_start|>system\n<tools>' }}{% for tool in tools %}{{ tool | tojson }}{% endfor %}{{ '</tools><|im_end|>\n' }}{% endif %}
{%- for m in messages %}
	{{- '<|im_start|>' + m.role + '\n' + (m.content or '') }}
	{%- for call in m.tool_calls or [] %}
		{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + (call.function.arguments | tojson) + '}\n</tool_call>' }}
	{%- endfor %}
	{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
	{%- set last = messages[-1] %}
	{{- '<|im_start|>assistant\n' }}
	{%- if last.role == 'tool' and last.content == '42' %}={% endif %}
	{%- if last.role == 'tool' and 'out of order' in last.content %}!{% endif %}
	{%- if last.content == 'Break.' %}?{% endif %}
{%- endif %}`

// GGUF's codes for the types of a value.
const (
	typeUint32  uint32 = 4
	typeInt32   uint32 = 5
	typeFloat32 uint32 = 6
	typeBool    uint32 = 7
	typeString  uint32 = 8
	typeArray   uint32 = 9
)

type gguf struct{ bytes.Buffer }

func (g *gguf) put(values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			g.put(uint64(len(text)), []byte(text))
		} else if err := binary.Write(g, binary.LittleEndian, value); err != nil {
			panic(err)
		}
	}
}

// modelFile returns a llama model with one block of zeros, so that its embedding and output matrices form the table next.
func modelFile() []byte {
	const (
		width                       = 32
		normal, unknown, control, b = 1, 2, 3, 6 // the kinds of token; b is a byte
	)
	tokens, kinds := []string{"<unk>", "<|im_start|>", endText}, []int32{unknown, control, control}
	for i := range 256 {
		tokens, kinds = append(tokens, fmt.Sprintf("<0x%02X>", i)), append(kinds, b)
	}
	for _, pair := range next {
		tokens, kinds = append(tokens, pair[1]), append(kinds, normal)
	}
	// A token's embedding is one axis, which the output matrix maps to the token that follows.
	embedding, output := make([]float32, len(tokens)*width), make([]float32, len(tokens)*width)
	for i, token := range tokens {
		embedding[i*width+1+slices.IndexFunc(next, func(pair [2]string) bool { return pair[0] == token })] = 1
	}
	output[slices.Index(tokens, endText)*width] = 10
	for axis, pair := range next {
		output[slices.Index(tokens, pair[1])*width+1+axis] = 10
	}

	vocabulary := []any{typeArray, typeString, uint64(len(tokens))}
	for _, token := range tokens {
		vocabulary = append(vocabulary, token)
	}
	metadata := map[string][]any{
		"general.architecture":                   {typeString, "llama"},
		"llama.context_length":                   {typeUint32, uint32(window)},
		"llama.embedding_length":                 {typeUint32, uint32(width)},
		"llama.feed_forward_length":              {typeUint32, uint32(width)},
		"llama.block_count":                      {typeUint32, uint32(1)},
		"llama.attention.head_count":             {typeUint32, uint32(1)},
		"llama.attention.layer_norm_rms_epsilon": {typeFloat32, float32(1e-5)},
		"tokenizer.chat_template":                {typeString, template},
		"tokenizer.ggml.model":                   {typeString, "llama"},
		"tokenizer.ggml.tokens":                  vocabulary,
		"tokenizer.ggml.token_type":              {typeArray, typeInt32, uint64(len(kinds)), kinds},
		"tokenizer.ggml.eos_token_id":            {typeUint32, uint32(slices.Index(tokens, endText))},
		"tokenizer.ggml.add_bos_token":           {typeBool, false},
		"tokenizer.ggml.add_space_prefix":        {typeBool, false},
	}
	tensors := map[string][]float32{"token_embd": embedding, "output": output}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensors[name] = slices.Repeat([]float32{1}, width)
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors["blk.0."+name] = make([]float32, width*width)
	}

	var file, data gguf
	file.put([]byte("GGUF"), uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for key, value := range metadata {
		file.put(key)
		file.put(value...)
	}
	for name, values := range tensors {
		const float32Tensor = uint32(0)
		file.put(name+".weight", uint32(2), uint64(width), uint64(len(values)/width), float32Tensor, uint64(data.Len()))
		data.put(values)
	}
	file.put(make([]byte, -file.Len()&31), data.Bytes()) // the data starts at a multiple of 32
	return file.Bytes()
}
