#include "aggregator/model/category.h"

namespace rankmem {

std::string_view NameOf(Category category) {
  return v1::CategoryBytes::descriptor()->field(static_cast<int>(category))->name();
}

Breakdown::Breakdown(const v1::CategoryBytes& message)
    : bytes_{message.parameter(), message.gradient(),      message.optimizer_state(),
             message.buffer(),    message.communication(), message.temporary(),
             message.input(),     message.activation(),    message.autograd_detail(),
             message.unknown()} {}

v1::CategoryBytes Breakdown::ToProto() const {
  const Breakdown& bytes = *this;
  v1::CategoryBytes message;
  message.set_parameter(bytes[Category::kParameter]);
  message.set_gradient(bytes[Category::kGradient]);
  message.set_optimizer_state(bytes[Category::kOptimizerState]);
  message.set_buffer(bytes[Category::kBuffer]);
  message.set_communication(bytes[Category::kCommunication]);
  message.set_temporary(bytes[Category::kTemporary]);
  message.set_input(bytes[Category::kInput]);
  message.set_activation(bytes[Category::kActivation]);
  message.set_autograd_detail(bytes[Category::kAutogradDetail]);
  message.set_unknown(bytes[Category::kUnknown]);
  return message;
}

std::array<std::pair<std::string_view, uint64_t>, 5> PhasesOf(const v1::PhaseBytes& phases) {
  return {{{"data_loading", phases.data_loading()},
           {"forward", phases.forward()},
           {"backward", phases.backward()},
           {"optimizer", phases.optimizer()},
           {"other", phases.other()}}};
}

}  // namespace rankmem
