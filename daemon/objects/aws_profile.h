#pragma once

#include <map>
#include <string>
#include <vector>

#include "daemon/objects/aws_variables.h"

namespace tensorstash::daemon {

/// The chosen profile, as each of the AWS files has it now.
class AwsProfile {
 public:
  struct Section {
    /// The profile and its file, for messages.
    std::string origin;
    /// A setting nested under "s3" is "s3.NAME".
    std::map<std::string, std::string> values;

    std::string operator[](const std::string& name) const;
  };

  /// Reads the files. Throws if one is malformed, or if a profile that was asked for is in none.
  explicit AwsProfile(const AwsVariables& variables);

  /// From the systemd credential, the credentials file and the config file, in that order.
  const std::vector<Section>& sections() const { return sections_; }

  /// These take the environment's value before the files', and are empty if there is none.
  std::string region() const;
  std::string endpoint() const;
  std::string ca_bundle() const;

 private:
  std::string setting(std::initializer_list<const char*> variables, std::initializer_list<const char*> names) const;

  const AwsVariables& variables_;
  std::vector<Section> sections_;
};

}  // namespace tensorstash::daemon
