#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "codec/error.h"

namespace tensorstash {

inline testing::AssertionResult throws_error(const std::function<void()>& action, Code code, const char* pattern) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && testing::Value(std::string(error.what()), testing::ContainsRegex(pattern))) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "it threw " << name_of(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

}  // namespace tensorstash

/// Expects an Error with this code, whose message contains a match for `pattern`.
#define EXPECT_ERROR(statement, code, pattern) \
  EXPECT_TRUE(::tensorstash::throws_error([&] { statement; }, code, pattern))
