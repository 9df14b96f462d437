// Data-parallel training in libtorch, recorded by rankmem. Start one process per rank:
//
//   rankmem run -- torchrun --no-python --nproc-per-node 2 build/bin/data_parallel /tmp/new-file
//
// The ranks meet in the file that is named. They average their gradients through it too, since
// PyPI's torch ships without the headers of its process groups.

#include <rankmem/client.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/utils.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <vector>

namespace {

constexpr int kSteps = 6;

int Setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value ? std::stoi(value) : otherwise;
}

class Group {
 public:
  explicit Group(const std::string& file) : store_(file, size_) {}

  int rank() const { return rank_; }

  // Replaces `tensor` with its mean over all ranks.
  void Average(const torch::Tensor& tensor) {
    const std::string round = std::to_string(rounds_++) + "/";
    const auto* bytes = static_cast<const uint8_t*>(tensor.const_data_ptr());
    store_.set(round + std::to_string(rank_), std::vector(bytes, bytes + tensor.nbytes()));
    tensor.zero_();
    for (int rank = 0; rank < size_; ++rank) {
      std::vector<uint8_t> part = store_.get(round + std::to_string(rank));
      tensor.add_(torch::from_blob(part.data(), tensor.sizes()), 1.0 / size_);
    }
  }

 private:
  int rank_ = Setting("RANK", 0);
  int size_ = Setting("WORLD_SIZE", 1);
  c10d::FileStore store_;
  int rounds_ = 0;
};

void Train(Group& group) {
  const rankmem::Client memory;  // before the first tensor

  torch::manual_seed(0);  // the same weights on every rank
  torch::nn::Sequential model(torch::nn::Linear(64, 256), torch::nn::ReLU(),
                              torch::nn::Linear(256, 8));
  torch::optim::Adam optimizer(model->parameters());
  const torch::Tensor bucket = torch::empty({64 * 256 + 256 + 256 * 8 + 8});
  memory.Describe(*model);
  memory.Describe(bucket, rankmem::Role::kCommunication, "bucket");

  torch::manual_seed(1 + group.rank());
  const int64_t batch_size = group.rank() == 0 ? 256 : 1024;  // an imbalance for rankmem to find
  for (int step = 0; step < kSteps; ++step) {
    optimizer.zero_grad();
    torch::Tensor loss;
    {
      const rankmem::Scope scope("forward");
      const torch::Tensor input = torch::randn({batch_size, 64});
      loss = torch::mse_loss(model->forward(input), input.narrow(1, 0, 8));
    }
    loss.backward();

    std::vector<torch::Tensor> gradients;
    std::vector<int64_t> sizes;
    for (const torch::Tensor& parameter : model->parameters()) {
      gradients.push_back(parameter.grad().view(-1));
      sizes.push_back(parameter.numel());
    }
    torch::Tensor flat = bucket;
    torch::cat_out(flat, gradients);
    group.Average(bucket);
    torch::_foreach_copy_(gradients, bucket.split_with_sizes(sizes));

    memory.Step(optimizer);
  }
  std::cout << "rank " << group.rank() << " weights " << model->parameters()[0].sum().item<float>()
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: data_parallel FILE\n";
    return 2;
  }
  Group group(argv[1]);
  Train(group);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
