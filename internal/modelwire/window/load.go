package window

import (
	"bytes"
	"cmp"
	"image"
	"image/jpeg"
	"image/png"
	"io"

	"github.com/toolmux/toolmux/internal/modelwire"
)

// These estimates are on the high side for prose and code, which have about four bytes to a token.
const (
	bytesPerToken = 3
	imageTokens   = 1600
	messageTokens = 8 // for a message's role and markers, and again for each call
)

// Tokens estimates the tokens in so many bytes of text.
func Tokens(bytes int) int { return Cautious.tokens(bytes) }

// A Rate estimates what the definition of a tool costs a model.
type Rate struct {
	bytesPerToken int
	framing       int // the bytes around a tool's name, description and schema
}

// Cautious is for fitting a request, and Usual for telling a person.
var (
	Cautious = Rate{bytesPerToken, 60}
	Usual    = Rate{4, len(`{"name":"","description":"","parameters":}`)}
)

// Tool returns the tokens of one definition.
func (r Rate) Tool(name, description string, schema []byte) int {
	return r.tokens(r.framing + len(name) + len(description) + len(schema))
}

func (r Rate) tokens(bytes int) int { return (bytes + r.bytesPerToken - 1) / r.bytesPerToken }

func (m *Message) tokens() int {
	size := len(m.Text)
	for _, call := range m.Calls {
		size += len(call.Name) + len(call.Args)
	}
	return Tokens(max(size, m.Raw)) + messageTokens*(1+len(m.Calls)) + imageTokens*len(m.Images)
}

// A load is what some messages take of a request's limits.
type load struct {
	tokens             int
	images, imageBytes int
	large              bool // an image is
}

func (l *load) add(m *Message) {
	l.tokens += m.tokens()
	for _, image := range m.Images {
		l.addImage(image)
	}
}

func (l *load) addImage(image []byte) {
	l.images, l.imageBytes, l.large = l.images+1, l.imageBytes+len(image), l.large || isLarge(image)
}

// Anthropic's limits on the images of one request.
const (
	maxImages      = 100
	maxLargeImages = 20 // the limit if any has a side over largeSide
	largeSide      = 2000
	maxImageBytes  = 20 << 20 // a request may be 32 MB, and base64 adds a third
)

// tooManyImages reports whether the images, taken so many times over, pass a limit.
func (l *load) tooManyImages(times int) bool {
	return l.images*times > maxImages || l.large && l.images*times > maxLargeImages || l.imageBytes*times > maxImageBytes
}

// isLarge reports whether an image has a side over largeSide, or may have.
func isLarge(data []byte) bool {
	side := LongerSide(data)
	return side == 0 || side > largeSide
}

// LongerSide returns the longer side of a PNG or JPEG image in pixels, and 0 for any other data.
func LongerSide(data []byte) int {
	for _, decode := range []func(io.Reader) (image.Config, error){png.DecodeConfig, jpeg.DecodeConfig} {
		if config, err := decode(bytes.NewReader(data)); err == nil {
			return max(config.Width, config.Height)
		}
	}
	return 0
}

// A Limit works out the room for messages, in this package's tokens. It learns from what the provider counts and refuses.
type Limit struct {
	Window int // the model's, or 0 if that is not known
	Reply  int // the longest reply that is asked for, or 0
	Fixed  int // the estimate for the system prompt and the tools

	accepted, counted int // the estimate for the messages of the last request that went through, and the provider's count of it all
	learned           int // the room since a request was refused, or 0
}

// minRoom keeps a window that the tools nearly fill from leaving no room for a summary.
const minRoom = 200

// Room returns the room for messages, or 0 if no limit is known.
func (l *Limit) Room() int {
	if l.Window == 0 {
		return l.learned
	}
	return min(l.roomIn(l.Window), cmp.Or(l.learned, l.Window))
}

func (l *Limit) roomIn(window int) int {
	input := window - min(window/2, max(window/5, l.Reply))
	room := input - l.Fixed
	// A lower count than ours is never trusted: a server that drops the start of a request counts only the rest.
	if estimate := l.Fixed + l.accepted; l.counted > estimate {
		const prior = 1000 // tokens, so that a short request says little about the rate
		rate := float64(l.counted+prior) / float64(estimate+prior)
		room = max(room/4, l.accepted+int(float64(input-l.counted)/rate))
	}
	return max(minRoom, room)
}

// Accepted notes that messages of so many tokens went through, and the provider's count of that request.
func (l *Limit) Accepted(tokens, counted int) { l.accepted, l.counted = tokens, counted }

// Refused notes that messages of so many tokens were too long, with the provider's words.
func (l *Limit) Refused(tokens int, message string) {
	room, stated := tokens*3/4, modelwire.StatedWindow(message)
	if stated > 0 {
		room = min(room, l.roomIn(stated))
	}
	if stated == 0 || stated > l.Fixed+tokens { // nothing says by how much, and there is only one more try
		room = min(room, max(l.accepted, tokens/4))
	}
	l.learned = max(minRoom, room)
}
