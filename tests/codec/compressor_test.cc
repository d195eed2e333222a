#include "codec/compressor.h"

#include <snappy.h>

#include <random>

#include "tests/expect_error.h"

namespace tensorstash {
namespace {

std::string repetitive_text(size_t size) {
  std::mt19937 random(1);
  std::string text;
  while (text.size() < size) text += "word" + std::to_string(random() % 50);
  return text.substr(0, size);
}

template <typename Span>
std::vector<Span> cut_anywhere(Span whole, std::mt19937& random) {
  std::vector<Span> pieces;
  while (!whole.empty()) {
    const size_t size = random() % 3 == 0 ? 0 : random() % (whole.size() + 1);
    pieces.push_back(whole.first(size));
    whole = whole.subspan(size);
  }
  return pieces;
}

class EachCodec : public testing::TestWithParam<Codec> {
 protected:
  static Buffer compressed(const std::string& text) {
    Buffer stream;
    compress(GetParam(), std::array{bytes_of(text)}, stream);
    return stream;
  }
  static void decompress_to(size_t size, Bytes stream) {
    std::vector<uint8_t> out(size);
    decompress(GetParam(), stream, std::array{MutableBytes(out)});
  }
};
INSTANTIATE_TEST_SUITE_P(Compressor, EachCodec, testing::Values(Codec::none, Codec::snappy, Codec::zstd));

TEST_P(EachCodec, GathersAndScattersAtAnyCuts) {
  std::mt19937 random(2);
  for (const size_t size : {0, 1, 100, 65'536, 200'001}) {
    const std::string text = repetitive_text(size);
    for (int round = 0; round < 10; ++round) {
      Buffer stream;
      compress(GetParam(), cut_anywhere(bytes_of(text), random), stream);
      std::vector<uint8_t> out(size);
      decompress(GetParam(), stream.bytes(), cut_anywhere(MutableBytes(out), random));
      ASSERT_EQ(text_of(out), text);
    }
  }
}

TEST_P(EachCodec, NamesBothSizesWhenTheyDisagree) {
  const Buffer stream = compressed(repetitive_text(1000));
  EXPECT_ERROR(check_declared_size(GetParam(), stream.bytes(), 999), Code::data_loss, "999 bytes.*declares 1000");
  EXPECT_ERROR(decompress_to(1001, stream.bytes()), Code::data_loss, "1001 bytes.*declares 1000");
}

TEST_P(EachCodec, RefusesAStreamThatIsShortOrHasBytesLeftOver) {
  Buffer stream = compressed(repetitive_text(1000));
  for (size_t size = 0; size < stream.size(); ++size) {
    EXPECT_ERROR(decompress_to(1000, stream.bytes().first(size)), Code::data_loss, "bytes|zstd");
  }
  stream.put_fixed(uint16_t{0});
  EXPECT_ERROR(decompress_to(1000, stream.bytes()), Code::data_loss, "1000");
}

TEST(Compressor, GatheredSnappyIsOrdinarySnappy) {
  const std::string text = repetitive_text(100'000);
  std::mt19937 random(3);
  Buffer stream;
  compress(Codec::snappy, cut_anywhere(bytes_of(text), random), stream);
  std::string out;
  ASSERT_TRUE(snappy::Uncompress(text_of(stream.bytes()).data(), stream.size(), &out));
  EXPECT_EQ(out, text);
  EXPECT_LT(stream.size(), text.size() / 2);
}

}  // namespace
}  // namespace tensorstash
