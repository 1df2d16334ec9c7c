# A makefile as NCCL's users write them: it knows of NCCL_HOME, and nothing of ccl. The host compiler links.
CUDA_HOME ?= /usr/local/cuda
NVCC ?= $(CUDA_HOME)/bin/nvcc
NVCCFLAGS ?= -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_75,code=compute_75 --extended-lambda -maxrregcount=96
CUDA_INCLUDES ?= -I$(CUDA_HOME)/include
CUDA_LIBS ?= -L$(CUDA_HOME)/lib64 -lcudart

program: main.o device.o
	$(CXX) $(CXXFLAGS) $^ -o $@ -L$(NCCL_HOME)/lib $(CUDA_LIBS) -lnccl

main.o: main.cpp common.h
	$(CXX) $(CXXFLAGS) -std=c++17 -I$(NCCL_HOME)/include $(CUDA_INCLUDES) -c $< -o $@

device.o: device.cu common.h
	$(NVCC) $(NVCCFLAGS) -std=c++17 -DNCCL_OS_LINUX -I$(NCCL_HOME)/include -c $< -o $@
